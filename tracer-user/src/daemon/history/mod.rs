//! The state directory: the records so far, and a checkpoint on each pod.
//!
//! A thread of its own does the writing, since the disk that stalls a teardown may be this one.

mod checkpoints;
mod journal;
mod segments;

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::oneshot;
use tracer_core::model::record::Record;
use tracer_core::model::text::count;
use tracer_core::model::{Clock, LossSite, Name};
use tracer_diagnosis::Checkpoint;
use tracing::{info, warn};

use self::checkpoints::CheckpointLog;
use self::segments::Segments;
use super::feed::{self, Line};
use crate::cli::DaemonArgs;
use crate::export::metrics::HistoryCounters;
use crate::platform;

/// What may wait for a disk that does not answer.
const MAX_WAITING_BYTES: usize = 2 << 20;
/// How long the disk is left alone after it has refused a write.
const RETRY: Duration = Duration::from_secs(2);

/// Gives every record in the files, oldest first, each with its line.
pub fn read_all(directory: &Path, visit: impl FnMut(&Record, &str)) {
    segments::read_tail(directory, u64::MAX, visit);
}

/// What earlier runs have left.
pub struct Past {
    directory: PathBuf,
    pub checkpoints: Vec<(Checkpoint, Clock)>,
    pub last_seq: u64,
    /// The last sign of life of the run before, if there was one.
    pub stopped: Option<Timestamp>,
    /// That run was shut down, and not killed.
    pub was_orderly: bool,
}

impl Past {
    fn read(directory: &Path) -> Self {
        let saved = checkpoints::read(directory);
        let (mut last_seq, mut stopped) = (saved.last_seq, saved.last_time);
        segments::read_tail(directory, 0, |record, _| {
            last_seq = last_seq.max(record.seq);
            stopped = stopped.max(Some(record.time));
        });
        Self {
            directory: directory.to_owned(),
            checkpoints: saved.checkpoints.into_values().collect(),
            // No run comes near this, so only a damaged line can claim more.
            last_seq: last_seq.min(1 << 52),
            stopped,
            was_orderly: saved.was_orderly,
        }
    }

    /// Gives the latest records, oldest first, each with its line.
    pub fn replay(&self, visit: impl FnMut(&Record, &str)) {
        let bad = segments::read_tail(&self.directory, feed::CAPACITY as u64, visit);
        if bad > 0 {
            let (lines, directory) = (count(bad, "line"), self.directory.display());
            warn!(
                "passed over {lines} of the history in {directory} that this podhold cannot read"
            );
        }
    }
}

pub struct History {
    shared: Arc<Shared>,
    ended: oneshot::Receiver<()>,
}

#[derive(Default)]
struct Shared {
    work: Mutex<Work>,
    has_work: Condvar,
}

#[derive(Default)]
struct Work {
    lines: Vec<(u64, Bytes)>,
    size: usize,
    checkpoints: Option<(Vec<Checkpoint>, Clock)>,
    last_seq: u64,
    is_last: bool,
}

impl Shared {
    fn work(&self) -> MutexGuard<'_, Work> {
        self.work.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl History {
    pub fn open(args: &DaemonArgs, node: &Name, counters: HistoryCounters) -> Result<(Self, Past)> {
        let directory = std::path::absolute(&args.state_dir)?;
        let lock = match lock(&directory) {
            Ok(lock) => Some(lock),
            Err(error) if is_disk_trouble(&error) => None,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("another daemon uses --state-dir {}", directory.display())
            }
            Err(error) => {
                let context = format!("--state-dir {} cannot be used", directory.display());
                return Err(error).context(context);
            }
        };
        let past = Past::read(&directory);
        counters.is_writing.set(1);
        let shared = Arc::new(Shared::default());
        shared.work().last_seq = past.last_seq;
        let writer = Writer {
            segments: Segments::new(&directory, args.history_size),
            checkpoints: CheckpointLog::new(&directory, node.clone()),
            directory,
            node: node.clone(),
            lock,
            counters,
            written_seq: past.last_seq,
            counted_seq: past.last_seq,
            refused: None,
        };
        let (running, ended) = oneshot::channel();
        let inbox = Arc::clone(&shared);
        thread::Builder::new()
            .name("history".into())
            .spawn(move || {
                writer.run(&inbox);
                drop(running);
            })?;
        Ok((Self { shared, ended }, past))
    }

    /// Never waits. `lines` are records with their numbers, and `checkpoints` are all there are.
    pub fn save(&self, lines: Vec<(u64, Bytes)>, checkpoints: Vec<Checkpoint>) {
        let mut work = self.shared.work();
        for (seq, line) in lines {
            work.last_seq = seq;
            if work.size < MAX_WAITING_BYTES {
                work.size += line.len();
                work.lines.push((seq, line));
            }
        }
        work.checkpoints = Some((checkpoints, platform::clock()));
        self.shared.has_work.notify_one();
    }

    /// Waits for all to be on disk, for no longer than `limit`.
    pub async fn finish(self, limit: Duration) {
        self.shared.work().is_last = true;
        self.shared.has_work.notify_one();
        if tokio::time::timeout(limit, self.ended).await.is_err() {
            warn!("the disk has not taken the end of the history");
        }
    }
}

fn lock(directory: &Path) -> io::Result<File> {
    platform::create_private_directory(directory)?;
    let file = journal::options().open(directory.join("lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(ErrorKind::WouldBlock.into()),
        // Some file systems have no locks, and the socket keeps most twins away.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

/// Whether it is the disk that is at fault, and not the operator's choice of directory.
fn is_disk_trouble(error: &io::Error) -> bool {
    use ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(
        error.kind(),
        StorageFull | QuotaExceeded | ReadOnlyFilesystem
    )
}

struct Writer {
    directory: PathBuf,
    node: Name,
    lock: Option<File>,
    segments: Segments,
    checkpoints: CheckpointLog,
    counters: HistoryCounters,
    /// The last record that the history has, or that a loss record in it stands for.
    written_seq: u64,
    /// The last record that is either written or counted as dropped.
    counted_seq: u64,
    refused: Option<Instant>,
}

impl Writer {
    fn run(mut self, shared: &Shared) {
        loop {
            let is_idle = |work: &mut Work| work.checkpoints.is_none() && !work.is_last;
            let waited = shared.has_work.wait_while(shared.work(), is_idle);
            let work = {
                let mut work = waited.unwrap_or_else(PoisonError::into_inner);
                let rest = Work {
                    last_seq: work.last_seq,
                    ..Work::default()
                };
                mem::replace(&mut *work, rest)
            };
            let (last_seq, is_last) = (work.last_seq, work.is_last);
            if is_last || self.refused.is_none_or(|at| at.elapsed() >= RETRY) {
                let outcome = self.write(work);
                self.note(outcome);
            }
            self.count_as_dropped(last_seq);
            if is_last {
                return;
            }
        }
    }

    fn count_as_dropped(&mut self, seq: u64) {
        self.counters
            .dropped
            .inc_by(seq.saturating_sub(self.counted_seq));
        self.counted_seq = self.counted_seq.max(seq);
    }

    fn write(&mut self, work: Work) -> io::Result<()> {
        if self.lock.is_none() {
            self.lock = Some(lock(&self.directory)?);
        }
        for (seq, line) in &work.lines {
            self.account_for(seq - 1)?;
            self.segments.append(line)?;
            (self.written_seq, self.counted_seq) = (*seq, *seq);
        }
        self.account_for(work.last_seq)?;
        if let Some((checkpoints, clock)) = work.checkpoints {
            self.checkpoints.save(checkpoints, clock, work.last_seq)?;
        }
        if work.is_last {
            self.checkpoints.close(platform::clock(), work.last_seq)?;
            self.segments.sync()?;
        }
        Ok(())
    }

    /// Writes a loss record in place of the records up to `seq` that were not written.
    fn account_for(&mut self, seq: u64) -> io::Result<()> {
        if seq > self.written_seq {
            self.count_as_dropped(seq);
            let loss = Line::loss(&self.node, seq, seq - self.written_seq, LossSite::History);
            self.segments.append(&loss.json)?;
            self.written_seq = seq;
        }
        Ok(())
    }

    fn note(&mut self, outcome: io::Result<()>) {
        let directory = self.directory.display();
        match (&outcome, self.refused) {
            (Err(error), None) => {
                warn!("the history in {directory} has stopped, and tracing goes on: {error}")
            }
            (Ok(()), Some(_)) => info!("the history in {directory} is being written again"),
            _ => {}
        }
        self.refused = outcome.is_err().then(Instant::now);
        self.counters.is_writing.set(outcome.is_ok().into());
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    fn lines(file: &Path) -> Vec<Value> {
        let text = fs::read_to_string(file).unwrap();
        let parse = |line| serde_json::from_str(line).unwrap();
        text.lines().map(parse).collect()
    }

    /// Whether `now` has all that was `stored`. It may have more.
    fn keeps(now: &Value, stored: &Value) -> bool {
        match stored {
            Value::Object(fields) => fields.iter().all(|(name, field)| keeps(&now[name], field)),
            Value::Array(items) => (0..items.len()).all(|at| keeps(&now[at], &items[at])),
            scalar => now == scalar,
        }
    }

    #[test]
    fn what_each_release_stored_opens_whole() {
        let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings");
        for release in fs::read_dir(releases).unwrap() {
            let directory = release.unwrap().path().join("daemon");
            let past = Past::read(&directory);

            let stored = lines(&directory.join("history-00000001.jsonl"));
            let mut replayed = 0;
            past.replay(|_, _| replayed += 1);
            assert_eq!(replayed, stored.len());
            assert_eq!(json!(past.last_seq), stored[replayed - 1]["seq"]);

            // This one has teardowns under way.
            let directory = directory.with_file_name("stuck-daemon");
            let past = Past::read(&directory);
            let changes = lines(&directory.join("pods.state"));
            assert!(
                past.checkpoints
                    .iter()
                    .any(|(checkpoint, _)| checkpoint.is_of_teardown())
            );
            for (checkpoint, _) in &past.checkpoints {
                let uid = checkpoint.pod_uid.as_str();
                let last = changes.iter().rfind(|change| change["pod_uid"] == uid);
                assert!(keeps(&json!(checkpoint), &last.unwrap()["memo"]), "{uid}");
            }
        }
    }
}
