//! Many small jobs, any of which may never return.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const WORKERS: usize = 4;
/// A worker that hangs is replaced, up to this many in all.
const MAX_WORKERS: usize = 128;

enum Progress<T> {
    Began(usize),
    Ended(usize, T),
}

/// Hands each job's result to `take`, and returns the jobs that gave none: those that took
/// longer than `job_timeout`, and those that `deadline` cut off. Their threads are left behind.
pub fn run<Job: Clone + Send + Sync + 'static, T: Send + 'static>(
    jobs: Vec<Job>,
    (job_timeout, deadline): (Duration, Instant),
    work: impl Fn(&Job) -> T + Send + Sync + 'static,
    mut take: impl FnMut(T),
) -> Vec<Job> {
    let shared = Arc::new((jobs, AtomicUsize::new(0), work));
    let (sender, progress) = mpsc::channel();
    let hire = || {
        let (shared, sender) = (Arc::clone(&shared), sender.clone());
        // If no thread can be had, the deadline ends the wait.
        let _ = thread::Builder::new().spawn(move || -> Option<()> {
            let (jobs, next, work) = &*shared;
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let job = jobs.get(index)?;
                sender.send(Progress::Began(index)).ok()?;
                sender.send(Progress::Ended(index, work(job))).ok()?;
            }
        });
    };
    let mut open: BTreeSet<usize> = (0..shared.0.len()).collect();
    let (mut running, mut hung, mut hired) = (HashMap::new(), BTreeSet::new(), 0);
    while hung.len() < open.len() && Instant::now() < deadline {
        while hired < (WORKERS + hung.len()).min(MAX_WORKERS) {
            hire();
            hired += 1;
        }
        match progress.recv_timeout(job_timeout / 10) {
            Ok(Progress::Began(index)) => drop(running.insert(index, Instant::now())),
            Ok(Progress::Ended(index, result)) => {
                running.remove(&index);
                hung.remove(&index);
                open.remove(&index);
                take(result);
            }
            // Only once every result so far has been taken can a job be called late.
            Err(_) => hung.extend(
                running
                    .extract_if(|_, began| began.elapsed() > job_timeout)
                    .map(|(index, _)| index),
            ),
        }
    }
    open.into_iter()
        .map(|index| shared.0[index].clone())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_that_hang_hold_up_no_other() {
        let limits = (
            Duration::from_secs(1),
            Instant::now() + Duration::from_secs(600),
        );
        let hangs = |job: &u32| job.is_multiple_of(10);
        let work = move |job: &u32| {
            while hangs(job) {
                thread::park();
            }
            *job
        };
        let mut results = BTreeSet::new();
        let missed = run((0..60).collect(), limits, work, |job| {
            assert!(results.insert(job))
        });
        assert_eq!(missed, [0, 10, 20, 30, 40, 50]);
        assert_eq!(results, (0..60).filter(|job| !hangs(job)).collect());
    }

    #[test]
    fn past_the_deadline_every_job_is_missed() {
        assert_eq!(
            run(
                vec![1, 2],
                (Duration::from_secs(1), Instant::now()),
                |_| (),
                |()| ()
            ),
            [1, 2]
        );
    }
}
