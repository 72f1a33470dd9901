//! Waiting on conditions.

use std::time::{Duration, Instant};
use std::{env, thread};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long anything may take before it counts as never: long enough for an emulated guest.
/// `$PODHOLD_TEST_PATIENCE` overrides it, in seconds.
pub fn patience() -> Duration {
    env::var("PODHOLD_TEST_PATIENCE").map_or(DEFAULT_PATIENCE, |seconds| {
        Duration::from_secs(seconds.parse().expect("PODHOLD_TEST_PATIENCE in seconds"))
    })
}

/// Polls until `probe` gives a value, and panics if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(patience(), probe) {
        Some(value) => value,
        None => panic!("gave up waiting for {what}"),
    }
}

pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        let value = probe();
        if value.is_some() || Instant::now() >= deadline {
            return value;
        }
        thread::sleep(POLL_INTERVAL);
    }
}
