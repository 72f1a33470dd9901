//! What a cgroup's path says, under the cgroupfs and the systemd driver.

use serde::{Deserialize, Serialize};

use super::runtimes::RUNTIMES;
use crate::model::{ContainerId, Name, NodePath, PodUid};

/// The pod, and the container in it, that a cgroup belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CgroupOwner {
    pub uid: PodUid,
    /// `None` for the pod's own cgroup.
    pub container: Option<ContainerId>,
    /// The cgroup of CRI-O's `conmon`, which watches the container from outside.
    pub is_monitor: bool,
}

impl CgroupOwner {
    /// The innermost pod counts, since a whole node can run inside one. The path
    /// may be relative to another pod's cgroup namespace.
    pub fn of(cgroup: &[u8]) -> Option<Self> {
        let cgroup = String::from_utf8_lossy(cgroup);
        // A systemd parent under a cgroupfs runtime gives `<slice>:<runtime>:<id>`.
        let names: Vec<&str> = cgroup.split(['/', ':']).collect();
        let (at, uid) = (0..names.len()).rev().find_map(|at| {
            let parent = at.checked_sub(1).map_or("", |above| names[above]);
            Some((at, pod_uid(parent, names[at])?))
        })?;
        let is_runtime = |name: &str| RUNTIMES.iter().any(|kind| kind.cgroup_prefix == name);
        let child = names[at + 1..]
            .iter()
            .find(|name| !name.is_empty() && !is_runtime(name));
        let child = child.map(|name| name.strip_suffix(".scope").unwrap_or(name));
        let after = |prefix: &str| child?.strip_prefix(prefix)?.strip_prefix('-');
        let of_shim = RUNTIMES
            .iter()
            .find_map(|kind| after(kind.shim_cgroup_prefix?));
        let of_container = || RUNTIMES.iter().find_map(|kind| after(kind.cgroup_prefix));
        let id = of_shim.or_else(of_container).or(child);
        Some(Self {
            uid,
            container: id.and_then(ContainerId::parse),
            is_monitor: of_shim.is_some(),
        })
    }
}

fn pod_uid(parent: &str, name: &str) -> Option<PodUid> {
    if let Some(slice) = name.strip_suffix(".slice") {
        // systemd reads a dash as nesting, so kubelet writes the UID's as underscores:
        // https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/kubelet/cm/cgroup_manager_linux.go
        let (classes, uid) = slice.rsplit_once("-pod")?;
        return PodUid::parse(uid.replace('_', "-")).filter(|_| classes.contains("kubepods"));
    }
    let uid = name.strip_prefix("pod")?;
    let is_generated = uid.len() >= 32 && uid.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-');
    let is_under_kubelet = matches!(parent, "kubepods" | "besteffort" | "burstable");
    PodUid::parse(uid).filter(|_| is_generated || is_under_kubelet)
}

/// The systemd unit of a process in this cgroup, if it is in one.
pub fn systemd_unit(cgroup: &[u8]) -> Option<Name> {
    let is_unit = |name: &&[u8]| name.ends_with(b".service") || name.ends_with(b".scope");
    NodePath::new(cgroup)
        .components()
        .filter(is_unit)
        .last()
        .map(Name::new)
}
