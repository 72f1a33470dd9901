//! A running `podhold watch -o json`.

use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::json::listing;
use crate::{Json, Running, patience};

/// Dropping it kills podhold.
pub struct Watch {
    process: Running,
    records: Vec<Value>,
}

/// Everything that an interrupted watch wrote.
pub struct Watched {
    /// A JSON list, for the queries of [`Json`].
    pub records: Value,
    pub stderr: String,
}

impl Watch {
    /// Starts `command`, which must write JSON records, and waits until the probes are attached.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut watch = Self::follow(command);
        watch.wait_for(json!({"type": "start"}));
        watch
    }

    /// For a stream that need not have a `start` record.
    #[track_caller]
    pub fn follow(command: &mut Command) -> Self {
        Self {
            process: Running::start(command.stdin(Stdio::null())),
            records: Vec::new(),
        }
    }

    /// Every record that has arrived.
    pub fn so_far(&mut self) -> &[Value] {
        let arrived = self.process.stdout.try_iter();
        self.records.extend(arrived.map(|line| parse(&line)));
        &self.records
    }

    /// The first record, past or future, that matches `pattern` (see [`Json::matches`]).
    #[track_caller]
    pub fn wait_for(&mut self, pattern: Value) -> Value {
        self.wait_until(&pattern.to_string(), |record| record.matches(&pattern))
    }

    /// The first record, past or future, that `wanted` accepts.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        if let Some(record) = self.records.iter().find(|record| wanted(record)) {
            return record.clone();
        }
        let deadline = Instant::now() + patience();
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(line) = self.process.stdout.recv_timeout(left)
        {
            let record = parse(&line);
            self.records.push(record.clone());
            if wanted(&record) {
                return record;
            }
        }
        let ending = self.process.kill_and_collect();
        panic!("no record {what} in\n{}\n{ending}", listing(&self.records));
    }

    /// Keeps podhold from reading its events until it gets SIGCONT.
    pub fn stop(&self) {
        self.process.stop();
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Kills it, and returns its whole records.
    pub fn kill(mut self) -> Vec<Value> {
        let rest = self.process.kill_and_collect().stdout;
        self.records
            .extend(rest.lines().filter_map(|line| line.parse().ok()));
        self.records
    }

    /// Interrupts podhold as Ctrl-C would, checks that it exits 0, and collects its records.
    #[track_caller]
    pub fn interrupt(mut self) -> Watched {
        self.process.signal(Signal::INT);
        let outcome = self.process.finish().exits(0);
        let rest = outcome.stdout.lines().map(|line| parse(line.as_bytes()));
        self.records.extend(rest);
        Watched {
            records: Value::Array(self.records),
            stderr: outcome.stderr,
        }
    }
}

fn parse(line: &[u8]) -> Value {
    serde_json::from_slice(line)
        .unwrap_or_else(|error| panic!("not a record ({error}): {}", line.escape_ascii()))
}
