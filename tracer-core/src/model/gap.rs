//! What podhold could not look at. A verdict always says so.

use std::fmt;

use serde::{Serialize, Serializer};

use super::path::NodePath;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    ApiNotAsked,
    ApiFailed(String),
    RuntimeNotFound,
    RuntimeFailed {
        endpoint: NodePath,
        reason: String,
    },
    /// Holders were read from `/proc`, for this reason.
    NoIterators(String),
    NoTracing(String),
    /// This kernel does not let podhold see the named kind of holder.
    KindUnseen(&'static str),
    LoopsByPath,
    PidNamespace,
    /// The named part of the inspection failed or ran out of time.
    Unread {
        what: &'static str,
        reason: String,
    },
    TreeTooLarge(NodePath),
    /// It is attached, its container is not running, and nothing says whose that was.
    OwnerlessDisk(NodePath),
    LostEvents(u64),
    /// The pods' directories, the mount table or the processes could not be read. What a scan
    /// with this gap lacks may well exist.
    NodeUnreadable {
        what: &'static str,
        reason: String,
    },
}

impl Gap {
    /// Whether whole pods could be hiding in it, so that no verdict is possible.
    pub fn prevents_verdict(&self) -> bool {
        matches!(self, Self::NodeUnreadable { .. })
    }

    /// Whether a holder could be hiding in it.
    pub fn may_hide_holders(&self) -> bool {
        matches!(
            self,
            Self::NoIterators(_) | Self::KindUnseen(_) | Self::PidNamespace | Self::Unread { .. }
        )
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NEEDS_API: &str = "finalizers and pods in their grace period";
        match self {
            Self::ApiNotAsked => write!(f, "the API server, so {NEEDS_API} (pass --kubeconfig)"),
            Self::ApiFailed(reason) => write!(f, "the API server ({reason}), so {NEEDS_API}"),
            Self::RuntimeNotFound => {
                write!(
                    f,
                    "the container runtime: no CRI socket found (pass --runtime-endpoint)"
                )
            }
            Self::RuntimeFailed { endpoint, reason } => {
                write!(f, "the container runtime at {endpoint} ({reason})")
            }
            Self::NoIterators(reason) => write!(
                f,
                "unix sockets, descriptors in flight and io_uring files, which the /proc \
                 fallback cannot see. BPF did not load: {reason}"
            ),
            Self::NoTracing(reason) => write!(f, "calls as they are made: {reason}"),
            Self::KindUnseen(kind) => {
                write!(f, "{kind}, which this kernel's BTF does not describe")
            }
            Self::LoopsByPath => {
                write!(
                    f,
                    "which mount a loop device was opened through; it was matched by path"
                )
            }
            Self::PidNamespace => write!(f, "processes outside podhold's pid namespace"),
            Self::Unread { what, reason } | Self::NodeUnreadable { what, reason } => {
                write!(f, "{what} ({reason})")
            }
            Self::TreeTooLarge(path) => {
                write!(
                    f,
                    "all of {path}, which is too large to search for undeletable files"
                )
            }
            Self::OwnerlessDisk(path) => write!(
                f,
                "which pod has left {path} attached; its container is not running, so it leaks \
                 (Dismount-DiskImage detaches it)"
            ),
            Self::LostEvents(count) => write!(f, "{count} events that were lost"),
        }
    }
}

impl Serialize for Gap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("not seen: {self}"))
    }
}
