//! The clocks that the kernel stamps things with.

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use tracer_core::model::{Clock, Moment};

const NANOSECONDS: i64 = 1_000_000_000;

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * NANOSECONDS + time.tv_nsec
}

/// Now, on the clock of the probes.
pub fn clock() -> Clock {
    Clock {
        moment: Moment(read(ClockId::Monotonic)),
        wall: Timestamp::now(),
    }
}

fn tick() -> i64 {
    NANOSECONDS / rustix::param::clock_ticks_per_second() as i64
}

/// A time since the boot, as `/proc` gives it.
pub fn ticks_of(nanoseconds: u64) -> u64 {
    nanoseconds / tick() as u64
}

/// Converts a start time of `/proc`, which is in ticks and counts suspended time too.
pub fn moment_of_ticks(ticks: u64) -> Moment {
    let tick = tick();
    let suspended = read(ClockId::Boottime) - read(ClockId::Monotonic);
    // Rounded, so that one start time always gives the same moment.
    Moment((ticks as i64 - suspended.saturating_add(tick / 2) / tick).saturating_mul(tick))
}
