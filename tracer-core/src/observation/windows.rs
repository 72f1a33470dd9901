//! What only a Windows node has: handles, virtual disks and NTSTATUS errors.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Actor, Errno};
use crate::id::{ContainerId, Name, PodUid};
use crate::path::NodePath;
use crate::time::Moment;

impl Errno {
    pub const ACCESS_DENIED: Self = Self("STATUS_ACCESS_DENIED");
    pub const CANNOT_DELETE: Self = Self("STATUS_CANNOT_DELETE");
    pub const DELETE_PENDING: Self = Self("STATUS_DELETE_PENDING");
    pub const DIRECTORY_NOT_EMPTY: Self = Self("STATUS_DIRECTORY_NOT_EMPTY");
    pub const NAME_NOT_FOUND: Self = Self("STATUS_OBJECT_NAME_NOT_FOUND");
    pub const PATH_NOT_FOUND: Self = Self("STATUS_OBJECT_PATH_NOT_FOUND");
    pub const SHARING_VIOLATION: Self = Self("STATUS_SHARING_VIOLATION");
    pub const USER_MAPPED_FILE: Self = Self("STATUS_USER_MAPPED_FILE");

    /// Whether it is how Windows refuses to remove or rename what is in use.
    pub fn may_mean_in_use(self) -> bool {
        [
            Self::SHARING_VIOLATION,
            Self::DELETE_PENDING,
            Self::ACCESS_DENIED,
            Self::CANNOT_DELETE,
            Self::USER_MAPPED_FILE,
        ]
        .contains(&self)
    }

    /// Whether Windows says that the path is not there.
    pub fn is_not_found(self) -> bool {
        [Self::NAME_NOT_FOUND, Self::PATH_NOT_FOUND].contains(&self)
    }
}

/// A handle's value in its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HandleValue(pub u64);

impl fmt::Display for HandleValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The rights that a handle was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessMask(pub u32);

impl AccessMask {
    const RIGHTS: [(u32, &str); 4] = [
        (0x1, "read"),
        (0x2 | 0x4, "write"),
        (0x20, "execute"),
        (0x1_0000, "delete"),
    ];

    /// Whether share modes apply to it. A handle for attributes alone is exempt.
    pub fn is_share_checked(self) -> bool {
        Self::RIGHTS.iter().any(|(bits, _)| self.0 & bits != 0)
    }
}

impl fmt::Display for AccessMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let granted = Self::RIGHTS.iter().filter(|(bits, _)| self.0 & bits != 0);
        match granted.map(|(_, name)| *name).collect::<Vec<_>>()[..] {
            [] => f.write_str("attributes"),
            ref names => f.write_str(&names.join("/")),
        }
    }
}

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

#[derive(Clone, Debug)]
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
#[derive(Clone, Debug)]
pub struct AttachedDisk {
    pub path: NodePath,
    pub since: Option<Moment>,
    /// `since` is the traced attach, and not the file's creation.
    pub is_traced: bool,
}

/// The part of a survey that is particular to Windows.
#[derive(Clone, Debug, Default)]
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
#[derive(Clone, Debug, Default)]
pub struct WindowsInspection {
    pub files: Vec<OpenFile>,
    pub disks: Vec<AttachedDisk>,
}

/// Whether a process of this name sets up and tears down pods.
pub fn is_node_agent(comm: &Name) -> bool {
    let comm = comm.as_str().to_ascii_lowercase();
    let names = ["kubelet", "containerd", "dockerd", "cri-dockerd"];
    names.contains(&comm.trim_end_matches(".exe")) || comm.starts_with("containerd-shim")
}
