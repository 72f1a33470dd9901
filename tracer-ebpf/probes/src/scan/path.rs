//! A dentry's path within its file system, which takes less than the tracer's walk over mounts.

use crate::abi::Field;
use crate::kernel::Address;
use crate::scratch::{AGAIN, STOP, repeat, scratch};

#[repr(C)]
pub struct Ascent {
    start: Address,
    at: Address,
    /// The names are counted on the first way up, and appended on the second.
    is_counted: u64,
}

/// A path of up to 4,096 names takes two steps for each.
const ROUNDS: u32 = 2 * 4096 / 128 + 1;
const MOST_NAMES: u64 = 4096;

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn ascent_step(slot: u32) -> u32 {
    let scratch = scratch!(slot);
    let ascent = &mut scratch.scan.ascent;
    let (dentry, parent) = (ascent.at, ascent.at.follow(Field::DentryParent));
    let is_top = parent == dentry || parent.is_null();
    ascent.at = parent;
    if ascent.is_counted == 0 {
        if is_top || scratch.names.count >= MOST_NAMES {
            (ascent.at, ascent.is_counted) = (ascent.start, 1);
        } else {
            scratch.names.count += 1;
        }
        return AGAIN;
    }
    if is_top {
        return STOP;
    }
    if scratch.names.count == 0 {
        scratch.push_gap();
        return STOP;
    }
    scratch.push_next_name(dentry);
    AGAIN
}
repeat!(ascent_steps = 128 * ascent_step);

/// Appends the names to the record whose data begins at `record`.
#[inline(always)]
pub fn push(slot: u32, dentry: Address, record: u64) -> u32 {
    let scratch = scratch!(slot);
    scratch.scan.ascent = Ascent {
        start: dentry,
        at: dentry,
        is_counted: 0,
    };
    scratch.names.count = 0;
    scratch.begin_names(record);
    for _ in 0..ROUNDS {
        if ascent_steps(slot) == STOP {
            break;
        }
    }
    STOP
}
