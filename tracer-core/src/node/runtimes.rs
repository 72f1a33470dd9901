//! The container runtimes, one row each. No rule names a runtime.

use crate::model::{Name, NodePath};

/// What podhold knows of one runtime.
#[derive(Debug, PartialEq, Eq)]
pub struct RuntimeKind {
    /// As its makers write it.
    pub name: &'static str,
    /// The command name of the process that serves CRI.
    pub process: &'static str,
    /// Its systemd unit or Windows service, where its process does not show that.
    pub service: &'static str,
    /// What the file name of its CRI socket contains.
    pub socket_hint: &'static str,
    /// How the command name of the process that watches a container begins.
    pub shim: &'static str,
    /// What it puts before a container's id in the name of a systemd scope.
    pub cgroup_prefix: &'static str,
    /// The same for a shim that it keeps in the pod's cgroup.
    pub shim_cgroup_prefix: Option<&'static str>,
    /// How the file of a sandbox's network namespace begins, if the file goes with CNI DEL.
    pub netns_prefix: Option<&'static str>,
    /// Whether a ready sandbox always has a process.
    pub has_pause_process: bool,
}

pub const CONTAINERD: RuntimeKind = RuntimeKind {
    name: "containerd",
    process: "containerd",
    service: "containerd",
    socket_hint: "containerd",
    shim: "containerd-shim",
    cgroup_prefix: "cri-containerd",
    shim_cgroup_prefix: None,
    netns_prefix: Some("cni-"),
    has_pause_process: true,
};

pub const CRI_O: RuntimeKind = RuntimeKind {
    name: "CRI-O",
    process: "crio",
    service: "crio",
    socket_hint: "crio",
    shim: "conmon",
    cgroup_prefix: "crio",
    shim_cgroup_prefix: Some("crio-conmon"),
    netns_prefix: None,
    has_pause_process: false,
};

pub const CRI_DOCKERD: RuntimeKind = RuntimeKind {
    name: "cri-dockerd",
    process: "cri-dockerd",
    service: "cri-docker",
    socket_hint: "docker",
    shim: "containerd-shim",
    cgroup_prefix: "docker",
    shim_cgroup_prefix: None,
    netns_prefix: None,
    has_pause_process: true,
};

pub const RUNTIMES: [&RuntimeKind; 3] = [&CONTAINERD, &CRI_O, &CRI_DOCKERD];

/// The services of the distributions that bring their own containerd, by a directory of its socket.
const BUNDLED_SERVICES: [(&str, &str); 3] = [
    ("k3s", "k3s"),
    ("k0s", "k0sworker"),
    ("microk8s", "snap.microk8s.daemon-containerd"),
];

impl RuntimeKind {
    /// The runtime that serves a CRI socket, by the socket's name.
    pub fn of_endpoint(endpoint: &NodePath) -> Option<&'static Self> {
        let socket = Name::new(endpoint.file_name());
        RUNTIMES
            .into_iter()
            .find(|kind| socket.as_str().contains(kind.socket_hint))
    }

    /// The service that runs it behind this socket.
    pub fn service_at(&self, endpoint: &NodePath) -> &'static str {
        let is_under = |directory: &str| {
            endpoint
                .components()
                .any(|name| name == directory.as_bytes())
        };
        let bundled = BUNDLED_SERVICES
            .into_iter()
            .find(|(directory, _)| is_under(directory));
        bundled.map_or(self.service, |(_, service)| service)
    }
}

/// Whether a process of this name watches a container for any runtime.
pub fn is_shim(comm: &Name) -> bool {
    RUNTIMES
        .iter()
        .any(|kind| comm.as_str().starts_with(kind.shim))
}

/// Whether this is a sandbox's network namespace that would have gone with CNI DEL.
pub fn is_cni_netns(path: &NodePath) -> bool {
    let mut prefixes = RUNTIMES.iter().filter_map(|kind| kind.netns_prefix);
    prefixes.any(|prefix| path.file_name().starts_with(prefix.as_bytes()))
}
