//! NTSTATUS values and their names.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tracer_core::model::Errno;

/// How many values outside [`NAMES`] keep their number. Each takes memory for good.
const MAX_UNNAMED: usize = 1024;

const NAMES: &[(u32, Errno)] = &[
    (0x0000_0104, Errno("STATUS_REPARSE")),
    (0x0000_0368, Errno("STATUS_REPARSE_GLOBAL")),
    (0x8000_0011, Errno("STATUS_DEVICE_BUSY")),
    (0x8000_002D, Errno("STATUS_STOPPED_ON_SYMLINK")),
    (0xC000_0001, Errno("STATUS_UNSUCCESSFUL")),
    (0xC000_0003, Errno("STATUS_INVALID_INFO_CLASS")),
    (0xC000_000D, Errno("STATUS_INVALID_PARAMETER")),
    (0xC000_000F, Errno("STATUS_NO_SUCH_FILE")),
    (0xC000_0010, Errno("STATUS_INVALID_DEVICE_REQUEST")),
    (0xC000_0022, Errno::ACCESS_DENIED),
    (0xC000_0033, Errno("STATUS_OBJECT_NAME_INVALID")),
    (0xC000_0034, Errno::NAME_NOT_FOUND),
    (0xC000_0035, Errno("STATUS_OBJECT_NAME_COLLISION")),
    (0xC000_003A, Errno::PATH_NOT_FOUND),
    (0xC000_0043, Errno::SHARING_VIOLATION),
    (0xC000_0054, Errno("STATUS_FILE_LOCK_CONFLICT")),
    (0xC000_0056, Errno::DELETE_PENDING),
    (0xC000_0061, Errno("STATUS_PRIVILEGE_NOT_HELD")),
    (0xC000_007F, Errno("STATUS_DISK_FULL")),
    (0xC000_009A, Errno("STATUS_INSUFFICIENT_RESOURCES")),
    (0xC000_00A2, Errno("STATUS_MEDIA_WRITE_PROTECTED")),
    (0xC000_00A3, Errno("STATUS_DEVICE_NOT_READY")),
    (0xC000_00BA, Errno("STATUS_FILE_IS_A_DIRECTORY")),
    (0xC000_00BB, Errno("STATUS_NOT_SUPPORTED")),
    (0xC000_00D4, Errno("STATUS_NOT_SAME_DEVICE")),
    (0xC000_0101, Errno::DIRECTORY_NOT_EMPTY),
    (0xC000_0102, Errno("STATUS_FILE_CORRUPT_ERROR")),
    (0xC000_0103, Errno("STATUS_NOT_A_DIRECTORY")),
    (0xC000_0120, Errno("STATUS_CANCELLED")),
    (0xC000_0121, Errno::CANNOT_DELETE),
    (0xC000_0123, Errno("STATUS_FILE_DELETED")),
    (0xC000_0243, Errno::USER_MAPPED_FILE),
    (0xC000_026E, Errno("STATUS_VOLUME_DISMOUNTED")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    /// The request goes on, and its result comes later.
    pub const PENDING: Self = Self(0x103);
    /// Counts as a success, though nothing was opened: the open starts anew at a link's target.
    pub const REPARSE: Self = Self(0x104);
    pub const UNSUCCESSFUL: Self = Self(0xC000_0001);
    pub const ACCESS_DENIED: Self = Self(0xC000_0022);
    pub const NAME_NOT_FOUND: Self = Self(0xC000_0034);
    pub const SHARING_VIOLATION: Self = Self(0xC000_0043);
    pub const DELETE_PENDING: Self = Self(0xC000_0056);
    pub const DIRECTORY_NOT_EMPTY: Self = Self(0xC000_0101);

    /// `None` if the request did what it was asked.
    pub fn error(self) -> Option<Errno> {
        match NAMES.iter().find(|(value, _)| *value == self.0) {
            Some((_, name)) => Some(*name),
            None => (self.0 >= 0x8000_0000).then(|| self.number()),
        }
    }

    pub(super) fn as_failure(self) -> Self {
        self.error().map_or(Self::UNSUCCESSFUL, |_| self)
    }

    fn number(self) -> Errno {
        static NUMBERS: Mutex<BTreeMap<u32, Errno>> = Mutex::new(BTreeMap::new());
        let mut numbers = NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        if numbers.len() >= MAX_UNNAMED && !numbers.contains_key(&self.0) {
            return Errno("STATUS_UNKNOWN");
        }
        let name = || Errno(format!("STATUS_{:#010X}", self.0).leak());
        *numbers.entry(self.0).or_insert_with(name)
    }
}
