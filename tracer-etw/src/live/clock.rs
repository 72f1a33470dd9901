//! The clock that events and scans share.

use std::sync::LazyLock;
use std::time::Instant;

use jiff::Timestamp;
use tracer_core::model::{Clock, Moment};

pub fn clock() -> Clock {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    Clock {
        moment: Moment(0) + ORIGIN.elapsed(),
        wall: Timestamp::now(),
    }
}
