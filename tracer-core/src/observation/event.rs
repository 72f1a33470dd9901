//! Traced calls and process events.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::id::{Name, Pid};
use crate::layout::CgroupOwner;
use crate::mount::{MountId, NamespaceId};
use crate::path::NodePath;
use crate::time::{Moment, Span};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    Open,
    /// The removal of a file or a directory.
    Unlink,
    Rename,
    Umount,
    /// The last handle to an open file went.
    Close,
    VhdOpen,
    VhdClose,
    VhdAttach,
    VhdDetach,
}

/// An error's symbolic name, which means the same on every architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Errno(pub &'static str);

impl Errno {
    pub const ACCESS: Self = Self("EACCES");
    pub const BUSY: Self = Self("EBUSY");
    pub const HOST_DOWN: Self = Self("EHOSTDOWN");
    pub const INVALID: Self = Self("EINVAL");
    pub const IO: Self = Self("EIO");
    pub const IS_DIRECTORY: Self = Self("EISDIR");
    pub const NO_ENTRY: Self = Self("ENOENT");
    pub const NOT_CONNECTED: Self = Self("ENOTCONN");
    pub const NOT_DIRECTORY: Self = Self("ENOTDIR");
    pub const NOT_EMPTY: Self = Self("ENOTEMPTY");
    pub const NOT_PERMITTED: Self = Self("EPERM");
    pub const READ_ONLY: Self = Self("EROFS");
    pub const STALE: Self = Self("ESTALE");

    /// Whether it says that the file system's server is gone.
    pub fn is_disconnection(self) -> bool {
        [Self::NOT_CONNECTED, Self::STALE, Self::HOST_DOWN].contains(&self)
    }

    /// Whether it says that a file may not, or cannot, be removed.
    pub fn is_refusal(self) -> bool {
        [Self::NOT_PERMITTED, Self::ACCESS, Self::READ_ONLY, Self::IO].contains(&self)
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Fd(pub u32);

/// A process as it was at the time of an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Actor {
    pub pid: Pid,
    pub comm: Name,
    pub cgroup: Option<CgroupOwner>,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Pid::HIDDEN => write!(f, "{} (outside this pid namespace)", self.comm),
            pid => write!(f, "{} (pid {pid})", self.comm),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub op: Op,
    /// As kubelet would spell it.
    pub path: NodePath,
    /// A rename's destination.
    pub target: Option<NodePath>,
    pub is_truncated: bool,
    pub error: Option<Errno>,
    pub span: Span,
    pub caller: Actor,
    pub namespace: NamespaceId,
    /// What a successful open gave.
    pub opened: Option<(Fd, MountId)>,
}

#[derive(Clone, Debug)]
pub struct Signal {
    pub at: Moment,
    pub target: Actor,
    pub target_started: Moment,
    /// SIGKILL, and not a request to stop.
    pub is_kill: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
pub enum LossSite {
    #[strum(to_string = "the event buffer was full")]
    RingBuffer,
    #[strum(to_string = "too many calls were under way at once")]
    CallTable,
    #[strum(to_string = "a path was too deep to place")]
    PathDepth,
    #[strum(to_string = "the kernel skipped a probe that was already running")]
    ProbeSkipped,
    #[strum(to_string = "the ETW session's buffers were full")]
    EtwBuffers,
    #[strum(to_string = "an event was not laid out as its manifest says")]
    EtwPayload,
    #[strum(to_string = "the ETW session was stopped from outside")]
    EtwSession,
    #[strum(to_string = "the daemon was not running")]
    NotRunning,
    #[strum(to_string = "the reader fell behind the daemon's stream")]
    Stream,
    #[strum(to_string = "the daemon's history could not be kept")]
    History,
}

impl LossSite {
    /// Whether it is the kernel's events that were lost, and not the daemon's records.
    pub fn is_of_events(self) -> bool {
        !matches!(self, Self::NotRunning | Self::Stream | Self::History)
    }
}
