//! What only a Windows node has: handles, virtual disks and NTSTATUS errors.

use serde::{Deserialize, Serialize};

use super::event::Actor;
use crate::model::{AccessMask, ContainerId, HandleValue, Moment, Name, NodePath, PodUid};

/// Whether a handle lets others delete its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    AllowsDelete,
    DeniesDelete,
    /// One of the file's handles denies it, and this may be the one.
    MayDenyDelete,
    Unknown,
}

/// How a process uses a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Usage {
    /// The value and the rights are known from a scan, but not from a trace.
    Handle(Option<(HandleValue, AccessMask)>),
    Program,
    Library,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenFile {
    pub user: Actor,
    pub usage: Usage,
    pub path: NodePath,
    pub sharing: Sharing,
    /// It has been deleted, and its name stays until the last handle closes.
    pub is_delete_pending: bool,
    pub since: Option<Moment>,
    /// It was open when a call was refused, and was closed at this time.
    pub closed: Option<Moment>,
}

/// A virtual disk whose file the kernel has open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttachedDisk {
    pub path: NodePath,
    pub since: Option<Moment>,
    /// `since` is the traced attach, and not the file's creation.
    pub is_traced: bool,
}

/// The part of a survey that is particular to Windows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowsSurvey {
    /// Pods whose directory is gone, while their logs or layers are not.
    pub remains: Vec<PodUid>,
    /// The layers of containers whose pod only the runtime may still know.
    pub unclaimed_layers: Vec<(ContainerId, NodePath)>,
    /// The service that runs kubelet, if it is not called `kubelet`.
    pub kubelet_service: Option<Name>,
}

/// The part of a plan that is particular to Windows.
#[derive(Clone, Debug, Default)]
pub struct WindowsPlan {
    /// The directories whose open files and attached disks are wanted.
    pub directories: Vec<NodePath>,
    /// Those of them that no pod uses any more. To ask whether a file could be deleted is to
    /// open it, which can make a running program's own open fail.
    pub abandoned: Vec<NodePath>,
    /// The paths on which a call was refused.
    pub refused: Vec<NodePath>,
}

/// The part of an inspection that is particular to Windows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowsInspection {
    pub files: Vec<OpenFile>,
    pub disks: Vec<AttachedDisk>,
}

/// The name of a process that a trace shows only by its pid.
pub const UNNAMED: &str = "unknown";

pub fn is_unnamed(comm: &Name) -> bool {
    matches!(comm.as_str(), "" | UNNAMED)
}

pub fn is_kubelet(comm: &Name) -> bool {
    comm.as_str().to_ascii_lowercase().trim_end_matches(".exe") == "kubelet"
}

/// Whether it is a part of Windows, a host of shared services, or a virtual machine's worker. A
/// process-isolated container has its own copies of many, which start before its workload.
pub fn is_windows_system_process(comm: &Name) -> bool {
    const PROGRAMS: &str = "cexecsvc conhost csrss dwm fontdrvhost lsaiso lsass msmpeng registry \
        services smss svchost system vmcompute vmmem vmms vmwp wininit winlogon wmiprvse";
    let comm = comm.as_str().to_ascii_lowercase();
    let program = comm.trim_end_matches(".exe");
    PROGRAMS.split(' ').any(|known| known == program)
}

/// Whether a process of this name sets up and tears down pods.
pub fn is_node_agent(comm: &Name) -> bool {
    let comm = comm.as_str().to_ascii_lowercase();
    let names = ["kubelet", "containerd", "dockerd", "cri-dockerd"];
    names.contains(&comm.trim_end_matches(".exe")) || comm.starts_with("containerd-shim")
}
