//! Waiting for a condition rather than for a time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const PAUSE: Duration = Duration::from_millis(200);

/// Repeats `attempt` until it succeeds. After `patience`, its last error is the result.
pub fn until<T>(
    what: &str,
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        let result = attempt();
        if result.is_ok() || Instant::now() >= deadline {
            return result.with_context(|| format!("waited {patience:?} for {what}"));
        }
        thread::sleep(PAUSE);
    }
}
