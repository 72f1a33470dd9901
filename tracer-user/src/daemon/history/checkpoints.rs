//! The checkpoints, as a log of their changes that is written anew when it has grown.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracer_core::model::record::SCHEMA;
use tracer_core::model::{Clock, Moment, Name, PodUid};
use tracer_diagnosis::Checkpoint;

use super::journal::{self, Journal};
use crate::output::write_json_line;

const FILE: &str = "pods.state";
/// How much the log may grow beyond twice what it was when it was last written anew.
const SLACK_BYTES: u64 = 64 << 10;
/// After a kill, the time of death is known to within this.
const HEARTBEAT: Duration = Duration::from_secs(60);

/// It has the fields that every record has, so that readers of recordings pass over it.
#[derive(Serialize, Deserialize)]
struct Entry {
    schema: u32,
    time: Timestamp,
    monotonic_ns: Moment,
    node: Name,
    /// The last record so far.
    seq: u64,
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_uid: Option<PodUid>,
    /// A pod without one has gone. The stored name is that of release 0.1.0.
    #[serde(rename = "memo", skip_serializing_if = "Option::is_none")]
    checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Pod,
    Alive,
    Stopped,
}

enum Change {
    Pod { checkpoint: Checkpoint },
    PodGone { pod_uid: PodUid },
    Alive,
    Stopped,
}

#[derive(Default)]
pub struct Saved {
    pub checkpoints: BTreeMap<PodUid, (Checkpoint, Clock)>,
    pub last_seq: u64,
    pub last_time: Option<Timestamp>,
    pub was_orderly: bool,
}

pub fn read(directory: &Path) -> Saved {
    let (path, mut saved, mut bad) = (directory.join(FILE), Saved::default(), 0);
    journal::read(&path, 0, |line| {
        let entry = serde_json::from_str::<Entry>(line).ok();
        let Some(entry) = entry.filter(|entry| entry.schema <= SCHEMA) else {
            return bad += 1;
        };
        (saved.last_seq, saved.last_time) = (entry.seq, Some(entry.time));
        saved.was_orderly = entry.kind == Kind::Stopped;
        let clock = Clock {
            moment: entry.monotonic_ns,
            wall: entry.time,
        };
        match (entry.pod_uid, entry.checkpoint) {
            (Some(uid), Some(checkpoint)) => saved.checkpoints.insert(uid, (checkpoint, clock)),
            (Some(uid), None) => saved.checkpoints.remove(&uid),
            (None, _) => None,
        };
    });
    if bad > 0 {
        let (lines, path) = (tracer_core::model::text::count(bad, "line"), path.display());
        tracing::warn!("passed over {lines} of {path} that this podhold cannot read");
    }
    saved
}

pub struct CheckpointLog {
    path: PathBuf,
    node: Name,
    /// `None` until it is written anew: at the start, and after a failure.
    log: Option<Log>,
}

struct Log {
    journal: Journal,
    checkpoints: BTreeMap<PodUid, Checkpoint>,
    most_bytes: u64,
    written: Moment,
}

impl CheckpointLog {
    pub fn new(directory: &Path, node: Name) -> Self {
        Self {
            path: directory.join(FILE),
            node,
            log: None,
        }
    }

    pub fn save(&mut self, checkpoints: Vec<Checkpoint>, clock: Clock, seq: u64) -> io::Result<()> {
        let checkpoints: BTreeMap<_, _> = checkpoints
            .into_iter()
            .map(|checkpoint| (checkpoint.pod_uid.clone(), checkpoint))
            .collect();
        let pod = |checkpoint: &Checkpoint| Change::Pod {
            checkpoint: checkpoint.clone(),
        };
        let log = self.log.take();
        let Some(mut log) = log.filter(|log| log.journal.length() < log.most_bytes) else {
            let changes = checkpoints.values().map(pod).chain([Change::Alive]);
            let journal = self.replace(&self.lines(changes, clock, seq)?)?;
            self.log = Some(Log {
                most_bytes: journal.length() * 2 + SLACK_BYTES,
                journal,
                checkpoints,
                written: clock.moment,
            });
            return Ok(());
        };
        let changed = checkpoints
            .values()
            .filter(|checkpoint| log.checkpoints.get(&checkpoint.pod_uid) != Some(checkpoint));
        let gone = log
            .checkpoints
            .keys()
            .filter(|uid| !checkpoints.contains_key(uid));
        let gone = gone.cloned().map(|pod_uid| Change::PodGone { pod_uid });
        let alive = (clock.moment.since(log.written) >= HEARTBEAT).then_some(Change::Alive);
        let lines = self.lines(changed.map(pod).chain(gone).chain(alive), clock, seq)?;
        if !lines.is_empty() {
            log.journal.append(&lines)?;
            (log.checkpoints, log.written) = (checkpoints, clock.moment);
        }
        self.log = Some(log);
        Ok(())
    }

    pub fn close(&mut self, clock: Clock, seq: u64) -> io::Result<()> {
        let line = self.lines([Change::Stopped], clock, seq)?;
        let Some(log) = &mut self.log else {
            return Ok(());
        };
        log.journal.append(&line)?;
        log.journal.sync()
    }

    /// The old file stays until the new one is whole.
    fn replace(&self, lines: &[u8]) -> io::Result<Journal> {
        let draft = self.path.with_extension("new");
        let written = Journal::create(&draft).and_then(|mut journal| journal.append(lines));
        let replaced = written.and_then(|()| fs::rename(&draft, &self.path));
        replaced.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Journal::open(&self.path)
    }

    fn lines(
        &self,
        changes: impl IntoIterator<Item = Change>,
        clock: Clock,
        seq: u64,
    ) -> io::Result<Vec<u8>> {
        let mut lines = Vec::new();
        for change in changes {
            let (kind, pod_uid, checkpoint) = match change {
                Change::Pod { checkpoint } => (
                    Kind::Pod,
                    Some(checkpoint.pod_uid.clone()),
                    Some(checkpoint),
                ),
                Change::PodGone { pod_uid } => (Kind::Pod, Some(pod_uid), None),
                Change::Alive => (Kind::Alive, None, None),
                Change::Stopped => (Kind::Stopped, None, None),
            };
            let entry = Entry {
                schema: SCHEMA,
                time: clock.wall,
                monotonic_ns: clock.moment,
                node: self.node.clone(),
                seq,
                kind,
                pod_uid,
                checkpoint,
            };
            write_json_line(&mut lines, &entry)?;
        }
        Ok(lines)
    }
}
