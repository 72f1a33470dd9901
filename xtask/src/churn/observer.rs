//! Times teardowns with nothing that podhold uses.
//!
//! A container makes a file, named for its pod's UID, when it gets SIGTERM. inotify tells
//! of that file, and later of the removal of the pod's directory.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use serde_json::Value;
use tempfile::TempDir;

/// The mark that ends the observation.
const END: &str = "end";
const TOLERANCE: Duration = Duration::from_millis(20);
const TOLERATED_SHARE: f64 = 0.05;

/// Each teardown's length, by its pod's UID.
type Lengths = HashMap<String, Duration>;

pub struct Observer {
    marks: TempDir,
    thread: JoinHandle<Result<Lengths>>,
}

/// Each teardown's length as podhold and as the observer have it.
pub struct Agreement(Vec<(Duration, Duration)>);

impl Observer {
    pub fn start(pods: &Path) -> Result<Self> {
        let marks = tempfile::tempdir_in("/run")?;
        let watcher = inotify::init(CreateFlags::CLOEXEC)?;
        inotify::add_watch(&watcher, marks.path(), WatchFlags::CREATE)?;
        inotify::add_watch(&watcher, pods, WatchFlags::DELETE)?;
        let thread = thread::spawn(move || observe(&watcher));
        Ok(Self { marks, thread })
    }

    /// The directory in which containers tell of their signal.
    pub fn marks(&self) -> &Path {
        self.marks.path()
    }

    /// Fails unless podhold has exactly one complete record of each teardown that was observed.
    pub fn check(self, teardowns: &[Value]) -> Result<Agreement> {
        File::create(self.marks().join(END))?;
        let observed = self.thread.join();
        let mut observed = observed.map_err(|_| anyhow!("the observer panicked"))??;
        let mut pairs = Vec::new();
        for record in teardowns {
            ensure!(
                record["complete"] == true && record["start_marker"] == "stop_signal",
                "podhold did not see a teardown from its signal to its end: {record}"
            );
            let recorded = record["duration_ns"].as_u64().map(Duration::from_nanos);
            let seen = record["pod_uid"]
                .as_str()
                .and_then(|uid| observed.remove(uid));
            let pair = recorded.zip(seen);
            pairs.push(pair.with_context(|| format!("the observer did not see {record}"))?);
        }
        ensure!(observed.is_empty(), "podhold missed {observed:?}");
        ensure!(!pairs.is_empty(), "there was no teardown");
        Ok(Agreement(pairs))
    }
}

fn observe(watcher: &OwnedFd) -> Result<Lengths> {
    // Being scheduled late would be this clock's error. Not every root may ask for it.
    let _ = rustix::process::setpriority_process(None, -20);
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(watcher, &mut buffer);
    let (mut signalled, mut lengths) = (HashMap::new(), Lengths::new());
    loop {
        let event = events.next()?;
        let now = Instant::now();
        let name = event.file_name().unwrap_or_default().to_string_lossy();
        if name == END {
            return Ok(lengths);
        } else if event.events().contains(ReadFlags::CREATE) {
            signalled.insert(name.into_owned(), now);
        } else if let Some((uid, start)) = signalled.remove_entry(&*name) {
            lengths.insert(uid, now - start);
        }
    }
}

impl Agreement {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn outside_tolerance(&self) -> usize {
        let is_outside = |(recorded, seen): &&(Duration, Duration)| {
            recorded.abs_diff(*seen) > TOLERANCE.max(seen.mul_f64(TOLERATED_SHARE))
        };
        self.0.iter().filter(is_outside).count()
    }
}

impl fmt::Display for Agreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let differences = self.0.iter().map(|(one, other)| one.abs_diff(*other));
        let mut differences: Vec<_> = differences.collect();
        differences.sort();
        let count = self.count();
        write!(
            f,
            "{} of {count} teardowns agree with the observer within 5% or 20 ms: \
             the median difference is {:.1?}, and the largest {:.1?}",
            count - self.outside_tolerance(),
            differences[count / 2],
            differences[count - 1]
        )
    }
}
