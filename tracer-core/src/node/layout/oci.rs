//! What a container's OCI spec says of its pod and its paths, for each runtime.

use std::collections::HashMap;

use serde::Deserialize;

use crate::model::{ContainerId, Name, NodePath, PodName, PodUid};
use crate::node::cgroup::CgroupOwner;
use crate::node::observation::{Container, ContainerPath};
use crate::node::runtimes::{Annotations, RUNTIMES};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct OciSpec {
    root: Root,
    annotations: HashMap<String, String>,
    linux: Linux,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Root {
    path: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Linux {
    cgroups_path: String,
    namespaces: Vec<Namespace>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Namespace {
    r#type: String,
    path: String,
}

impl OciSpec {
    /// By whichever runtime's name for it the spec has.
    fn annotation(&self, name: impl Fn(&Annotations) -> Option<&'static str>) -> Option<&str> {
        let mut names = RUNTIMES
            .iter()
            .filter_map(|kind| name(kind.annotations.as_ref()?));
        names
            .find_map(|name| self.annotations.get(name))
            .map(String::as_str)
    }

    /// `None` for a container that is in no pod. Docker adds no annotations, so there
    /// the cgroup alone tells.
    pub fn container(&self, id: &ContainerId, bundle: Option<&NodePath>) -> Option<Container> {
        // A pod can set annotations of its own under CRI-O, but never its cgroup.
        let by_cgroup = CgroupOwner::of(self.linux.cgroups_path.as_bytes()).map(|owner| owner.uid);
        let uid =
            by_cgroup.or_else(|| PodUid::parse(self.annotation(|names| Some(names.pod_uid))?))?;
        let is_sandbox = self.annotation(|names| Some(names.container_type)) == Some("sandbox");
        let names = self
            .annotation(|names| Some(names.pod_namespace))
            .zip(self.annotation(|names| Some(names.pod_name)));

        let rootfs = match self.root.path.as_str() {
            "" => None,
            path if path.starts_with('/') => Some(NodePath::new(path)),
            path => bundle.map(|bundle| bundle.join(path)),
        };
        // The other containers join the sandbox's namespace through /proc.
        let is_netns = |namespace: &&Namespace| {
            namespace.r#type == "network"
                && namespace.path.starts_with('/')
                && !namespace.path.starts_with("/proc/")
        };
        let netns = self
            .linux
            .namespaces
            .iter()
            .find(is_netns)
            .map(|namespace| NodePath::new(&namespace.path));
        let shm = self
            .annotation(|names| names.shm_path)
            .filter(|path| is_sandbox && path.contains(id.as_str()));
        let paths = [
            (ContainerPath::Bundle, bundle.cloned()),
            (ContainerPath::Rootfs, rootfs),
            (ContainerPath::Netns, netns),
            (ContainerPath::Shm, shm.map(NodePath::new)),
        ];
        Some(Container {
            id: id.clone(),
            uid,
            is_sandbox,
            name: self
                .annotation(|names| Some(names.container_name))
                .filter(|_| !is_sandbox)
                .map(Name::new),
            pod: names.map(|(namespace, name)| PodName {
                namespace: Name::new(namespace),
                name: Name::new(name),
            }),
            paths: paths
                .into_iter()
                .filter_map(|(kind, path)| Some((kind, path?)))
                .collect(),
        })
    }
}
