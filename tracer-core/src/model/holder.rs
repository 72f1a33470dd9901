//! A holder as the operator is shown it.

use jiff::Timestamp;
use serde::Serialize;

use super::call::Fd;
use super::handle::{AccessMask, HandleValue};
use super::id::{Name, Pid, PodRef};
use super::path::NodePath;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, serde::Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    Fd,
    Cwd,
    Root,
    Exe,
    Mmap,
    Socket,
    InFlightFd,
    IoUring,
    Loop,
    Swap,
    Mount,
    Handle,
    /// An attached virtual disk.
    Vhd,
}

/// How a holder stands to the mount that teardown unmounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// It holds that very mount.
    Mount,
    /// It holds a copy to which the umount propagates.
    PropagatedCopy,
    /// It holds a copy that the umount passes over, for the mounts inside it.
    ShieldedCopy,
    /// It holds a mount of the same files that the umount does not touch.
    OtherMount,
    /// The path is in no mount of the pod's, and an open file never blocks a removal.
    Directory,
    /// The mount is detached lazily, which no holder can prevent.
    LazyMount,
    /// Teardown itself ends it: the pod's own process, or kubelet's lock on a block volume.
    Teardown,
    /// Windows: it has the file open, and does not let others delete it.
    Handle,
    /// Windows: it lets others delete the file.
    SharedDelete,
    /// Windows: the file has been deleted, and keeps its name while it is open.
    DeletedFile,
    /// Windows: the runtime renames a directory above it, which any open file prevents.
    RenamedDirectory,
}

impl Via {
    pub fn blocks(self) -> bool {
        matches!(
            self,
            Self::Mount
                | Self::PropagatedCopy
                | Self::Handle
                | Self::DeletedFile
                | Self::RenamedDirectory
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Holder {
    pub kind: HolderKind,
    /// `None` for a kernel object.
    pub pid: Option<Pid>,
    pub comm: Option<Name>,
    /// As kubelet would spell it.
    pub path: NodePath,
    pub blocking: bool,
    pub via: Via,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fd: Option<Fd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<HandleValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<AccessMask>,
    /// The loop device, or what is mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<Name>,
    /// When it opened the path, if that was traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// It held the path when the call failed, and has let go since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

impl Holder {
    pub(crate) fn new(kind: HolderKind, path: NodePath, via: Via) -> Self {
        Self {
            kind,
            pid: None,
            comm: None,
            path,
            blocking: via.blocks(),
            via,
            fd: None,
            handle: None,
            access: None,
            device: None,
            pod: None,
            container: None,
            unit: None,
            since: None,
            released: false,
            truncated: false,
        }
    }
}
