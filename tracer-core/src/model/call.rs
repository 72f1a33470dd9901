//! The calls that podhold traces, and their errors.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::intern::intern_or_other;
use super::open_enum::open_enum;
use super::text;

open_enum! {
    /// A traced call.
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
}

/// An error's symbolic name, which means the same on every architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// How it holds a teardown up, if it can.
    pub fn obstacle(self) -> Option<Obstacle> {
        let listed = BLOCKING_ERRORS.iter().find(|(error, _)| *error == self);
        listed.map(|(_, obstacle)| *obstacle)
    }

    /// Whether it says that the file system's server is gone.
    pub fn is_disconnection(self) -> bool {
        self.obstacle() == Some(Obstacle::Disconnected)
    }

    /// Whether it says that a file may not, or cannot, be removed.
    pub fn is_refusal(self) -> bool {
        self.obstacle() == Some(Obstacle::Refused)
    }
}

/// What a failed call says is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Busy,
    Refused,
    Disconnected,
    NotEmpty,
    /// Windows has several ways to refuse to remove or rename what is in use.
    InUse,
}

/// The errors that can hold a teardown up. A healthy one is full of others.
const BLOCKING_ERRORS: [(Errno, Obstacle); 15] = [
    (Errno::BUSY, Obstacle::Busy),
    (Errno::ACCESS, Obstacle::Refused),
    (Errno::IO, Obstacle::Refused),
    (Errno::NOT_PERMITTED, Obstacle::Refused),
    (Errno::READ_ONLY, Obstacle::Refused),
    (Errno::HOST_DOWN, Obstacle::Disconnected),
    (Errno::NOT_CONNECTED, Obstacle::Disconnected),
    (Errno::STALE, Obstacle::Disconnected),
    (Errno::NOT_EMPTY, Obstacle::NotEmpty),
    (Errno::DIRECTORY_NOT_EMPTY, Obstacle::NotEmpty),
    (Errno::ACCESS_DENIED, Obstacle::InUse),
    (Errno::CANNOT_DELETE, Obstacle::InUse),
    (Errno::DELETE_PENDING, Obstacle::InUse),
    (Errno::SHARING_VIOLATION, Obstacle::InUse),
    (Errno::USER_MAPPED_FILE, Obstacle::InUse),
];

/// As a variant, like the values of an open enum.
impl Serialize for Errno {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_unit_variant("Errno", 0, self.0)
    }
}

impl<'de> Deserialize<'de> for Errno {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(intern_or_other(&String::deserialize(deserializer)?)))
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(self.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fd(pub u32);

/// Windows gives an NTSTATUS.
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
        self.obstacle() == Some(Obstacle::InUse)
    }

    /// Whether Windows says that the path is not there.
    pub fn is_not_found(self) -> bool {
        [Self::NAME_NOT_FOUND, Self::PATH_NOT_FOUND].contains(&self)
    }
}
