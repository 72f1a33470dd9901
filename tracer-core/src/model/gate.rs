//! The gates through which kubelet takes a pod down.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::culprit::Culprit;
use super::open_enum::open_enum;
use super::phase::Phase;

open_enum! {
    /// A gate of a teardown. They are listed in the order in which a pod passes them.
    pub enum Gate {
        /// kubelet hears of the deletion, and the pod's worker is free.
        PodWorker,
        /// The preStop hooks end.
        PreStop,
        /// The containers exit: the main ones, and then native sidecars in reverse order.
        Containers,
        /// The runtime removes each container's task, with its rootfs.
        Tasks,
        /// The sandbox stops, which includes CNI DEL.
        Sandbox,
        /// DRA claims are unprepared. Only then does kubelet publish the terminal phase.
        Claims,
        /// The volumes are unpublished and removed.
        Volumes,
        /// The pod's cgroup is removed.
        Cgroup,
        /// The API server accepts kubelet's last status and its DELETE.
        ApiServer,
        /// The finalizers go.
        Finalizers,
        /// After the object has gone: volumes are unstaged, and the pod's directory is removed.
        Cleanup,
    }
}

impl Gate {
    /// The phase in which the time at this gate is counted.
    pub fn phase(self) -> Phase {
        match self {
            Self::PodWorker | Self::PreStop | Self::Containers => Phase::Containers,
            Self::Tasks => Phase::Rootfs,
            Self::Sandbox | Self::Claims => Phase::Sandbox,
            Self::Volumes => Phase::Volumes,
            Self::Cgroup => Phase::Cgroup,
            _ => Phase::PodDir,
        }
    }

    /// What a pod at this gate waits for, to follow "waiting for".
    pub fn awaits(self) -> &'static str {
        match self {
            Self::PodWorker => "kubelet to begin the teardown",
            Self::PreStop => "its preStop hook to end",
            Self::Containers => "its containers to exit",
            Self::Tasks => "the runtime to remove its containers",
            Self::Sandbox => "its sandbox to stop",
            Self::Claims => "its resource claims to be unprepared",
            Self::Volumes => "its volumes to be released",
            Self::Cgroup => "its cgroup to be removed",
            Self::ApiServer => "the API server to accept kubelet's deletion",
            Self::Finalizers => "its finalizers to be removed",
            _ => "the node to clean up after it",
        }
    }
}

/// The first gate that a pod has not passed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateStatus {
    pub name: Gate,
    /// Who has to act for the pod to pass it.
    pub owner: Culprit,
    /// When the pod reached it, if any source says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When the owner is due to act next: a retry, or the SIGKILL that ends a grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<Timestamp>,
}
