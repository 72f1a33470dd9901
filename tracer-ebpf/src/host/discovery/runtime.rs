//! Where the container runtime listens and keeps its state.

use tracer_core::model::NodePath;

use super::kubelet::KubeletProcess;
use crate::host::fs::NodeFs;

/// Under containerd's state directory, with a directory for each of its namespaces.
pub const TASKS: &str = "io.containerd.runtime.v2.task";
const CONTAINERD_SOCKET: &str = "containerd.sock";

/// Docker has a containerd of its own, which serves no CRI, so these come first.
const OTHER_SOCKETS: [&str; 2] = ["/run/crio/crio.sock", "/run/cri-dockerd.sock"];
const CONTAINERD_STATES: [&str; 4] = [
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
    "/run/containerd",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimePlaces {
    pub endpoint: Option<NodePath>,
    /// containerd's state directory.
    pub state: Option<NodePath>,
}

pub fn socket_path(endpoint: &[u8]) -> &[u8] {
    endpoint.strip_prefix(b"unix://").unwrap_or(endpoint)
}

impl RuntimePlaces {
    /// Fills in what was not given. The usual places are tried only for a root that a
    /// kubelet has used: a copy of one has nothing to do with this machine's runtime.
    pub fn find(
        given: &Self,
        fs: &NodeFs,
        kubelet: Option<&KubeletProcess>,
        is_used: bool,
    ) -> Self {
        let configured = kubelet.and_then(|kubelet| {
            let flag = kubelet
                .flag("container-runtime-endpoint")
                .map(str::to_owned);
            let endpoint = flag.or_else(|| kubelet.setting("containerRuntimeEndpoint"))?;
            Some(fs.canonical(socket_path(endpoint.as_bytes())))
        });
        let endpoint = given.endpoint.clone().or(configured);

        // k0s and microk8s keep the socket beside the directory, and not in it.
        let beside = endpoint
            .iter()
            .filter_map(NodePath::parent)
            .flat_map(|parent| [parent.join("containerd"), parent]);
        let usual = CONTAINERD_STATES
            .iter()
            .filter(|_| is_used)
            .map(|path| fs.canonical(path));
        let state = given.state.clone().or_else(|| {
            beside
                .chain(usual)
                .find(|state| fs.exists(&state.join(TASKS)))
        });

        let endpoint = endpoint.or_else(|| {
            let others = OTHER_SOCKETS.iter().map(|path| fs.canonical(path));
            let of_containerd = state.iter().flat_map(|state| {
                [
                    state.join(CONTAINERD_SOCKET),
                    state.join("..").join(CONTAINERD_SOCKET),
                ]
            });
            let found = others.chain(of_containerd).find(|socket| fs.exists(socket));
            // containerd removes its socket when it stops.
            let has_stopped = |state: &&NodePath| {
                given.state.is_none() && fs.exists(&state.join(TASKS).join("k8s.io"))
            };
            let missing = state
                .as_ref()
                .filter(has_stopped)
                .map(|state| state.join(CONTAINERD_SOCKET));
            found.or(missing).filter(|_| is_used)
        });
        Self { endpoint, state }
    }
}
