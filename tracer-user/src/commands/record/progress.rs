//! What `record` says while it runs, and at its end.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use serde::Serialize;
use tracer_core::model::record::{Body, Record, SCHEMA};
use tracer_core::model::text::{age, count};
use tracer_core::model::{Name, PodUid};
use tracer_report::stats::Counts;

use super::file;
use crate::cli::RecordArgs;

/// Between lines of progress that go to a log, or among a command's own output.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress {
    summary: Summary,
    stuck: HashSet<PodUid>,
    until: String,
    began: Instant,
    /// Whether one line is rewritten in place.
    is_live: bool,
    shown: String,
    shown_at: Instant,
}

#[derive(Clone, Serialize)]
pub struct Summary {
    schema: u32,
    file: Name,
    records: u64,
    teardowns: Counts,
    lost_events: u64,
}

impl Progress {
    pub fn new(args: &RecordArgs) -> Self {
        let has_command = !args.command.is_empty();
        Self {
            summary: Summary {
                schema: SCHEMA,
                file: file::name(&args.file),
                records: 0,
                teardowns: Counts::default(),
                lost_events: 0,
            },
            stuck: HashSet::new(),
            until: match (args.duration.map(age), has_command) {
                (Some(duration), true) => format!("until the command ends, for {duration} at most"),
                (Some(duration), false) => format!("for {duration}"),
                (None, true) => "until the command ends".into(),
                (None, false) => "until Ctrl-C".into(),
            },
            began: Instant::now(),
            is_live: io::stderr().is_terminal() && !has_command,
            shown: String::new(),
            shown_at: Instant::now(),
        }
    }

    pub fn count(&mut self, records: &[Record]) {
        let summary = &mut self.summary;
        summary.records += records.len() as u64;
        for record in records {
            match &record.body {
                Body::Teardown(teardown) if !teardown.finished => summary.teardowns.unfinished += 1,
                Body::Teardown(teardown) if !teardown.complete => summary.teardowns.partial += 1,
                Body::Teardown(_) => summary.teardowns.complete += 1,
                Body::Finding(found) if found.finding.blocking => {
                    self.stuck
                        .extend(record.pod.as_ref().map(|pod| pod.uid.clone()));
                }
                Body::Loss(loss) => summary.lost_events += loss.count,
                _ => {}
            }
        }
        summary.teardowns.stuck = self.stuck.len() as u64;
    }

    pub fn summary(&self) -> Summary {
        self.summary.clone()
    }

    pub fn announce(&mut self, node: &Name) {
        let file = &self.summary.file;
        self.say(format!("recording {node} to {file} {}", self.until));
    }

    pub fn say_waiting(&mut self, teardowns: usize, limit: Duration) {
        let (teardowns, limit) = (count(teardowns, "teardown"), age(limit));
        self.say(format!(
            "waiting up to {limit} for {teardowns} under way (Ctrl-C ends the wait)"
        ));
    }

    pub fn say(&mut self, message: impl Display) {
        self.clear();
        emit(format_args!("podhold: {message}\n"));
    }

    pub fn show(&mut self, under_way: usize) {
        let elapsed = age(self.began.elapsed());
        let figures = format!("{}, {under_way} under way", self.summary.figures());
        if self.is_live {
            let line = format!("{elapsed}: {figures}");
            if line != self.shown {
                self.clear();
                emit(&line);
                self.shown = line;
            }
        } else if self.shown_at.elapsed() >= LINE_INTERVAL && figures != self.shown {
            self.say(format!("{elapsed}: {figures}"));
            (self.shown, self.shown_at) = (figures, Instant::now());
        }
    }

    pub fn clear(&mut self) {
        if self.is_live {
            let blank = " ".repeat(std::mem::take(&mut self.shown).len());
            emit(format_args!("\r{blank}\r"));
        }
    }
}

/// Progress is silenced as the log is, and a closed standard error ends no recording.
fn emit(text: impl Display) {
    if tracing::enabled!(tracing::Level::INFO) {
        let _ = io::stderr().write_all(text.to_string().as_bytes());
    }
}

impl Summary {
    fn figures(&self) -> String {
        let teardowns = self.teardowns;
        let mut text = count(teardowns.complete, "complete teardown");
        for (number, what) in [
            (teardowns.unfinished, "unfinished"),
            (teardowns.partial, "traced in part"),
            (teardowns.stuck, "stuck"),
            (self.lost_events, "events lost"),
        ] {
            if number > 0 {
                text += &format!(", {number} {what}");
            }
        }
        text
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "recorded to {}: {}", self.file, self.figures())
    }
}
