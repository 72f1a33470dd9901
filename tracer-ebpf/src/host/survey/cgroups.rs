//! The pods' cgroups, in every hierarchy and under either driver's names.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::{fs, io};

use tracer_core::model::{NodePath, Pid, PodUid};
use tracer_core::node::cgroup::CgroupOwner;
use tracer_core::node::layout::{ReadFailures, Subject};
use tracer_core::node::observation::{PodCgroup, Process};

use crate::host::fs::NodeFs;
use crate::host::mounts::NodeMounts;
use crate::host::procfs;

/// A node has a few thousand at most, unless they leak.
const MAX_CGROUPS: usize = 20_000;

const CGROUPS: Subject = Subject::Essential("the pods' cgroups");

fn children(fs: &NodeFs, cgroup: &NodePath) -> io::Result<Vec<NodePath>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(fs.reach(cgroup))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            children.push(cgroup.join(entry.file_name().as_bytes()));
        }
    }
    Ok(children)
}

/// Visits cgroups level by level, going into those for which `visit` says so.
fn walk(
    fs: &NodeFs,
    failures: &ReadFailures,
    top: &NodePath,
    mut visit: impl FnMut(&NodePath) -> bool,
) {
    let mut pending = std::collections::VecDeque::from([top.clone()]);
    for _ in 0..MAX_CGROUPS {
        let Some(cgroup) = pending.pop_front() else {
            return;
        };
        if visit(&cgroup) {
            pending.extend(
                failures
                    .check(CGROUPS, &cgroup, children(fs, &cgroup))
                    .into_iter()
                    .flatten(),
            );
        }
    }
}

pub fn subtree(fs: &NodeFs, failures: &ReadFailures, top: &NodePath) -> Vec<NodePath> {
    let mut cgroups = Vec::new();
    walk(fs, failures, top, |cgroup| {
        cgroups.push(cgroup.clone());
        true
    });
    cgroups
}

/// A pod that is not `is_local` may have this whole node inside it.
pub fn read(
    node: &NodeMounts,
    failures: &ReadFailures,
    is_local: impl Fn(&PodUid) -> bool,
) -> BTreeMap<PodUid, PodCgroup> {
    let mut hierarchies = BTreeMap::new();
    for mount in node
        .mounts
        .iter()
        .filter(|mount| matches!(mount.fs_type.as_str(), "cgroup" | "cgroup2"))
    {
        let is_shown = node
            .mounts
            .containing(node.fs.namespace, &mount.point)
            .is_some_and(|top| top.id == mount.id);
        if is_shown {
            let best = hierarchies.entry(mount.device).or_insert(mount);
            *best = std::cmp::min_by_key(*best, mount, |mount| {
                (mount.root.depth(), mount.point.depth())
            });
        }
    }
    let mut pods: BTreeMap<PodUid, PodCgroup> = BTreeMap::new();
    for mount in hierarchies.values() {
        walk(&node.fs, failures, &mount.point, |cgroup| {
            let own_name = cgroup
                .below(&cgroup.ancestors().nth(2).unwrap_or_default())
                .unwrap_or_default();
            match CgroupOwner::of(own_name.as_bytes()) {
                Some(CgroupOwner {
                    uid,
                    container: None,
                    ..
                }) => {
                    let goes_on = !is_local(&uid);
                    pods.entry(uid).or_default().paths.push(cgroup.clone());
                    goes_on
                }
                _ => true,
            }
        });
    }
    pods
}

/// cgroup v2 lists a process of another pid namespace as 0.
pub fn find_hidden_processes(
    fs: &NodeFs,
    failures: &ReadFailures,
    pods: &mut BTreeMap<PodUid, PodCgroup>,
    processes: &BTreeMap<Pid, Process>,
) {
    let owners = processes
        .values()
        .filter_map(|process| process.actor.cgroup.as_ref());
    let populated: BTreeSet<&PodUid> = owners.map(|owner| &owner.uid).collect();
    for (_, pod) in pods.iter_mut().filter(|(uid, _)| !populated.contains(uid)) {
        let unified = pod
            .paths
            .iter()
            .filter(|path| fs.exists(&path.join("cgroup.events")));
        let mut lists = unified
            .flat_map(|path| subtree(fs, failures, path))
            .filter_map(|cgroup| match fs.read(&cgroup.join("cgroup.procs")) {
                // A threaded cgroup's processes are listed in the one above it.
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => None,
                pids => failures.check(CGROUPS, cgroup, pids),
            });
        pod.has_hidden_processes = lists.any(|pids| procfs::lines(&pids).any(|pid| pid == b"0"));
    }
}
