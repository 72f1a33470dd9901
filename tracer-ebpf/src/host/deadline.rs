//! Work that the kernel may never finish, done where it cannot hold podhold up.
//!
//! Reading a process's memory or mappings waits for its `mmap_lock`, which a page
//! fault on a dead server holds for ever.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// A thread that hangs stays, so a job is refused while this many of its kind run.
const MAX_THREADS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Missed {
    #[error("no answer in time")]
    TimedOut,
    #[error("earlier attempts still hang")]
    StillHanging,
    #[error("its thread failed")]
    Failed,
}

/// One kind of job.
pub struct BoundedWorkers {
    running: AtomicUsize,
}

pub struct Job<T> {
    result: Result<Receiver<T>, Missed>,
    deadline: Instant,
}

struct Slot(&'static BoundedWorkers);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Ordering::Relaxed);
    }
}

impl BoundedWorkers {
    pub const fn new() -> Self {
        Self {
            running: AtomicUsize::new(0),
        }
    }

    pub fn start<T: Send + 'static>(
        &'static self,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        let deadline = Instant::now() + limit;
        let is_full = self.running.fetch_add(1, Ordering::Relaxed) >= MAX_THREADS;
        let slot = Slot(self);
        let (sender, receiver) = mpsc::sync_channel(1);
        let result = if is_full {
            Err(Missed::StillHanging)
        } else {
            let thread = thread::Builder::new().spawn(move || {
                let value = work();
                drop(slot);
                // Nobody waits any more if the deadline has passed.
                let _ = sender.send(value);
            });
            thread.map(|_| receiver).map_err(|_| Missed::Failed)
        };
        Job { result, deadline }
    }
}

impl<T> Job<T> {
    pub fn wait(self) -> Result<T, Missed> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.result?
            .recv_timeout(left)
            .map_err(|error| match error {
                RecvTimeoutError::Timeout => Missed::TimedOut,
                RecvTimeoutError::Disconnected => Missed::Failed,
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gives_its_value() {
        static WORKERS: BoundedWorkers = BoundedWorkers::new();
        for round in 0..2 * MAX_THREADS {
            assert_eq!(
                WORKERS
                    .start(Duration::from_secs(600), move || round)
                    .wait(),
                Ok(round)
            );
        }
    }

    #[test]
    fn hung_jobs_do_not_pile_up() {
        static WORKERS: BoundedWorkers = BoundedWorkers::new();
        let mut releases = Vec::new();
        for _ in 0..MAX_THREADS {
            let (release, hang) = mpsc::channel::<()>();
            releases.push(release);
            let job = WORKERS.start(Duration::ZERO, move || hang.recv().is_ok());
            assert_eq!(job.wait(), Err(Missed::TimedOut));
        }
        assert_eq!(
            WORKERS.start(Duration::ZERO, || ()).wait(),
            Err(Missed::StillHanging)
        );
    }
}
