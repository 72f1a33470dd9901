//! What the API server and the container runtime say.

use std::time::Duration;

use jiff::Timestamp;

use super::Container;
use crate::model::{Name, NodePath, Pid, PodName, PodUid, Reason};

#[derive(Clone, Debug)]
pub enum ApiEvent {
    /// Every pod of this node.
    Listed(Vec<ApiPod>),
    /// A change, as it happened.
    Changed(ApiPod),
    Removed(ApiPod),
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct ApiPod {
    /// For a mirror pod, that of the static pod.
    pub uid: PodUid,
    /// A mirror pod's own UID.
    pub mirror_uid: Option<PodUid>,
    pub name: PodName,
    pub deletion: Option<Deletion>,
    pub outcome: Option<Outcome>,
    pub finalizers: Vec<Name>,
    pub has_started: bool,
    pub containers: Vec<ApiContainer>,
}

impl ApiPod {
    /// Why it is being torn down, if it is.
    pub fn reason(&self) -> Option<Reason> {
        match (self.deletion, self.outcome) {
            (Some(_), _) => Some(Reason::Deleted),
            (None, Some(Outcome::Completed)) => Some(Reason::Completed),
            (None, Some(Outcome::Evicted)) => Some(Reason::Evicted),
            (None, None) => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Deletion {
    /// `deletionTimestamp`: the end of the grace period, rounded down to a second.
    pub deadline: Timestamp,
    /// Zero once kubelet has finished, or after a force delete.
    pub grace: Duration,
}

/// How a pod in a terminal phase got there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Completed,
    Evicted,
}

#[derive(Clone, Debug)]
pub struct ApiContainer {
    pub name: Name,
    pub image: Name,
    pub pre_stop: Option<Hook>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hook {
    Exec(Vec<Name>),
    Sleep(Duration),
    Http,
}

#[derive(Clone, Debug, Default)]
pub enum Runtime {
    /// No endpoint is known.
    #[default]
    NotAsked,
    Answered(Vec<RuntimeContainer>),
    /// It is up, but its answer is of no use.
    Unusable {
        endpoint: NodePath,
        reason: String,
    },
    Silent {
        endpoint: NodePath,
        reason: String,
    },
}

#[derive(Clone, Debug)]
pub struct RuntimeContainer {
    pub container: Container,
    pub state: ContainerState,
    /// Asked for only where the survey found no process.
    pub pid: Option<Pid>,
    /// Whether a stopped sandbox still has its network, if the runtime says.
    pub keeps_network: Option<bool>,
    pub grace: Option<Duration>,
    pub pre_stop: Option<Hook>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerState {
    Created,
    Running,
    Stopped,
}
