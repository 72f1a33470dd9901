//! Appending a path's names, leaf first, within the room that a record has.

use crate::abi::Field;
use crate::kernel::Address;
use crate::scratch::{PATH_MAX, Scratch};

/// The names nearest the root are always kept, since they say whose path it is.
const HEAD_NAMES: u64 = 8;

#[repr(C)]
pub struct Names {
    /// How many are yet to be appended. A walk counts them first.
    pub count: u64,
    /// The data's length past which only the head is named.
    tail_limit: u64,
    has_gap: u64,
}

impl Scratch {
    /// For the record whose data begins at `record`.
    #[inline(always)]
    pub fn begin_names(&mut self, record: u64) {
        // A record's later paths get less, which keeps room for their heads and texts.
        self.names.tail_limit = self.len.max(record + PATH_MAX as u64) + 256;
        self.names.has_gap = 0;
    }

    #[inline(always)]
    pub fn push_next_name(&mut self, dentry: Address) {
        if self.len < self.names.tail_limit || self.names.count <= HEAD_NAMES {
            self.push_name(dentry.follow(Field::DentryName));
        } else if self.names.has_gap == 0 {
            self.names.has_gap = 1;
            self.push_gap();
        }
        self.names.count -= 1;
    }
}
