//! The state of the whole node that is cheap to read.

use std::collections::BTreeMap;

use super::{Actor, WindowsSurvey};
use crate::model::{Clock, ContainerId, Name, NodePath, Pid, PodName, PodUid, Volume};
use crate::node::mount::{MountTable, NamespaceId};

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// When the survey began.
    pub clock: Clock,
    /// kubelet's mount namespace.
    pub namespace: NamespaceId,
    /// A process in that namespace, if podhold is not in it.
    pub way_in: Option<Pid>,
    /// The mounts of that namespace.
    pub mounts: MountTable,
    pub kubelet: Kubelet,
    pub directories: BTreeMap<PodUid, PodDirectory>,
    pub logs: Vec<LogDirectory>,
    pub containers: Vec<Container>,
    pub networks: Vec<Network>,
    pub cgroups: BTreeMap<PodUid, PodCgroup>,
    pub processes: BTreeMap<Pid, Process>,
    pub windows: WindowsSurvey,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kubelet {
    /// Its pid is [`Pid::HIDDEN`] if it answers from another pid namespace.
    Running(Pid),
    /// One has used this root, and none does now.
    Down,
    /// Nothing shows that one ever used this root.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct PodDirectory {
    /// kubelet has made the files that it makes for a container.
    pub has_run: bool,
    pub volumes: Vec<VolumeDirectory>,
    pub block_volumes: Vec<BlockVolume>,
    pub host_name: Option<HostName>,
}

#[derive(Clone, Debug)]
pub struct VolumeDirectory {
    pub volume: Volume,
    pub path: NodePath,
    pub csi: Option<CsiVolume>,
}

#[derive(Clone, Debug)]
pub struct BlockVolume {
    pub name: Name,
    pub csi: Option<CsiVolume>,
}

#[derive(Clone, Debug)]
pub struct CsiVolume {
    pub driver: Name,
    pub handle: Name,
}

/// What a pod's hosts file calls it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostName {
    pub name: Name,
    /// Known if the pod has a subdomain.
    pub namespace: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct LogDirectory {
    pub uid: PodUid,
    pub pod: PodName,
    pub has_container_logs: bool,
}

/// What one source knows of a container or sandbox.
#[derive(Clone, Debug)]
pub struct Container {
    pub id: ContainerId,
    pub uid: PodUid,
    pub is_sandbox: bool,
    pub name: Option<Name>,
    pub pod: Option<PodName>,
    pub paths: Vec<(ContainerPath, NodePath)>,
}

impl Container {
    pub fn has_network_namespace(&self) -> bool {
        (self.paths.iter()).any(|(kind, _)| *kind == ContainerPath::Netns)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerPath {
    Bundle,
    Rootfs,
    Shm,
    Netns,
    LogLink,
    /// On Windows, the directory of its scratch disk.
    Layer,
}

/// A CNI result that is still on file, which it is until CNI DEL succeeds.
#[derive(Clone, Debug)]
pub struct Network {
    pub uid: PodUid,
    pub sandbox: ContainerId,
    pub name: Name,
    pub pod: Option<PodName>,
}

#[derive(Clone, Debug, Default)]
pub struct PodCgroup {
    /// Its directory in each hierarchy.
    pub paths: Vec<NodePath>,
    /// It has processes that podhold's pid namespace does not show.
    pub has_hidden_processes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// Running, or in a sleep that a signal ends.
    Runnable,
    Uninterruptible,
    Stopped,
    Zombie,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub actor: Actor,
    pub parent: Pid,
    pub started: crate::model::Moment,
    pub state: RunState,
    pub thread_count: u32,
    /// SIGKILL is pending, or the process is part-way through its exit.
    pub is_dying: bool,
    pub handles_sigterm: bool,
    pub unit: Option<Name>,
    pub namespace: Option<NamespaceId>,
}

impl Process {
    /// A process outlives its first thread if it has others.
    pub fn is_alive(&self) -> bool {
        self.state != RunState::Zombie || self.thread_count > 1
    }
}
