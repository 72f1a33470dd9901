//! Windows' wall time: 100 ns ticks since 1601.

use jiff::{SignedDuration, Timestamp};

pub const TICKS_PER_SECOND: u64 = 10_000_000;
pub const SECONDS_BEFORE_1970: u64 = 11_644_473_600;

pub fn timestamp(ticks: u64) -> Option<Timestamp> {
    let seconds = (ticks / TICKS_PER_SECOND) as i64 - SECONDS_BEFORE_1970 as i64;
    let nanoseconds = (ticks % TICKS_PER_SECOND * 100) as i32;
    Timestamp::from_duration(SignedDuration::new(seconds, nanoseconds)).ok()
}
