//! The Kubernetes distributions, one row each. No rule names a distribution.

use serde::{Deserialize, Serialize};

use crate::model::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distribution {
    /// kubelet is a program of its own, as with kubeadm, EKS, GKE, AKS and OpenShift.
    #[default]
    Upstream,
    K3s,
    Rke2,
    K0s,
    Microk8s,
    Talos,
    /// Something that podhold does not know runs kubelet.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceManager {
    Systemd,
    /// Talos has no shell. Its services are reached with `talosctl`.
    Talos,
}

/// What podhold knows of one distribution.
pub struct DistributionRow {
    /// As its makers write it.
    pub name: &'static str,
    pub manager: ServiceManager,
    /// The service that runs kubelet, where that is the same on every node.
    pub kubelet_service: Option<&'static str>,
    /// The same for the runtime, if the distribution brings its own.
    pub runtime_service: Option<&'static str>,
    /// Whether kubelet's service also runs the runtime.
    pub supervises_runtime: bool,
    /// How `crictl` is run.
    pub crictl: &'static str,
}

const UPSTREAM: DistributionRow = DistributionRow {
    name: "Kubernetes",
    manager: ServiceManager::Systemd,
    kubelet_service: Some("kubelet"),
    runtime_service: None,
    supervises_runtime: false,
    crictl: "crictl",
};

/// The name of its unit depends on whether the node is a server or an agent.
const SUPERVISOR: DistributionRow = DistributionRow {
    kubelet_service: None,
    supervises_runtime: true,
    ..UPSTREAM
};

impl Distribution {
    pub fn row(self) -> Option<DistributionRow> {
        Some(match self {
            Self::Upstream => UPSTREAM,
            Self::K3s => DistributionRow {
                name: "k3s",
                crictl: "k3s crictl",
                ..SUPERVISOR
            },
            Self::Rke2 => DistributionRow {
                name: "RKE2",
                crictl: "/var/lib/rancher/rke2/bin/crictl",
                ..SUPERVISOR
            },
            Self::K0s => DistributionRow {
                name: "k0s",
                ..SUPERVISOR
            },
            Self::Microk8s => DistributionRow {
                name: "microk8s",
                kubelet_service: Some("snap.microk8s.daemon-kubelite"),
                runtime_service: Some("snap.microk8s.daemon-containerd"),
                ..UPSTREAM
            },
            Self::Talos => DistributionRow {
                name: "Talos",
                manager: ServiceManager::Talos,
                runtime_service: Some("cri"),
                ..UPSTREAM
            },
            Self::Unknown => return None,
        })
    }
}

/// How Kubernetes is installed on this node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Installation {
    pub distribution: Distribution,
    /// The unit that runs kubelet, by the enabled unit files or as it was last seen. A running
    /// process's own unit comes before this.
    pub kubelet_unit: Option<Name>,
    /// The same for the runtime.
    pub runtime_unit: Option<Name>,
    /// The API server runs in kubelet's unit, and stops when that is restarted.
    pub serves_api: bool,
}
