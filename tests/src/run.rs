//! Running a prepared command to its end, with a deadline.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::wait::{eventually, patience, poll};

/// How long a killed process gets to go. One that a test has made unkillable goes later, when
/// what it waits for is cleaned up.
const REAPING_LIMIT: Duration = Duration::from_secs(2);

/// Runs `command`, and panics if it does not end.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    Running::start(command.stdin(Stdio::null())).finish()
}

/// A command whose output is being collected. Dropping it kills it.
pub struct Running {
    description: String,
    pub(crate) child: Child,
    pub(crate) stdout: Receiver<Vec<u8>>,
    stderr: Receiver<Vec<u8>>,
    /// Standard output that has been looked at, and still belongs in the outcome.
    seen: String,
    /// The same of standard error.
    heard: String,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self::start_writing_to(command, Stdio::piped())
    }

    /// Standard output is collected only if `stdout` asks for a pipe.
    #[track_caller]
    pub fn start_writing_to(command: &mut Command, stdout: impl Into<Stdio>) -> Self {
        let description = format!("{command:?}");
        let spawned = command.stdout(stdout).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{description}: {error}"));
        Self {
            description,
            stdout: lines_of(child.stdout.take()),
            stderr: lines_of(child.stderr.take()),
            seen: String::new(),
            heard: String::new(),
            child,
        }
    }

    /// Signals the program itself, not a wrapper such as `nsenter` that has forked to run it.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.innermost(), signal).expect("signal a running command");
    }

    /// Of the program itself.
    pub fn pid(&self) -> i32 {
        self.innermost().as_raw_pid()
    }

    /// Sends SIGSTOP and waits until it has taken effect.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        let path = format!("/proc/{}/status", self.innermost());
        eventually("a process to stop", || {
            let status = fs::read_to_string(&path).ok()?;
            status.contains("State:\tT").then_some(())
        });
    }

    /// Repeats `provoke` until standard output holds `text`: for a command that does not say when
    /// it is ready.
    #[track_caller]
    pub fn provoke_output(&mut self, text: &str, mut provoke: impl FnMut()) {
        let said = poll(patience(), || {
            provoke();
            for line in self.stdout.try_iter() {
                self.seen += str::from_utf8(&line).expect("output in UTF-8");
            }
            self.seen.contains(text).then_some(())
        });
        assert!(
            said.is_some(),
            "expected {text:?}\n{}",
            self.kill_and_collect()
        );
    }

    /// Waits until standard error holds `text`.
    #[track_caller]
    pub fn await_complaint(&mut self, text: &str) {
        while !self.heard.contains(text) {
            match self.stderr.recv_timeout(patience()) {
                Ok(line) => self.heard += str::from_utf8(&line).expect("output in UTF-8"),
                Err(_) => panic!("expected {text:?}\n{}", self.kill_and_collect()),
            }
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.status().is_some()
    }

    /// Waits for the command to end.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status = poll(patience(), || self.status());
        let outcome = self.kill_and_collect();
        assert!(status.is_some(), "the command did not end\n{outcome}");
        outcome
    }

    pub(crate) fn kill_and_collect(&mut self) -> Outcome {
        let status = self.kill();
        let drain = |lines: &Receiver<Vec<u8>>| {
            let lines = std::iter::from_fn(|| lines.recv_timeout(patience()).ok());
            String::from_utf8(lines.flatten().collect()).expect("output in UTF-8")
        };
        Outcome {
            command: self.description.clone(),
            code: status.and_then(|status| status.code()),
            stdout: self.seen.clone() + &drain(&self.stdout),
            stderr: self.heard.clone() + &drain(&self.stderr),
        }
    }

    fn kill(&mut self) -> Option<ExitStatus> {
        if !self.has_ended() {
            // A wrapper then reaps it and exits. It may also have just ended, which is as good.
            let _ = kill_process(self.innermost(), Signal::KILL);
        }
        poll(REAPING_LIMIT, || self.status()).or_else(|| {
            self.child.kill().ok()?;
            self.status()
        })
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("wait for a child")
    }

    pub(crate) fn innermost(&self) -> Pid {
        let first_child = |pid: &Pid| {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
            Pid::from_raw(children.split_whitespace().next()?.parse().ok()?)
        };
        let outermost = Pid::from_child(&self.child);
        let chain = std::iter::successors(Some(outermost), first_child);
        chain.last().unwrap_or(outermost)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

fn lines_of(stream: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let Some(mut stream) = stream.map(BufReader::new) else {
            return;
        };
        loop {
            let mut line = Vec::new();
            let ended = !matches!(stream.read_until(b'\n', &mut line), Ok(1..));
            if ended || sender.send(line).is_err() {
                return;
            }
        }
    });
    receiver
}

/// What a finished command left.
#[derive(Debug)]
pub struct Outcome {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Panics unless the exit status was `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code}\n{self}");
        self
    }

    /// Standard output, as one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("not JSON ({error})\n{self}"),
        }
    }

    /// Panics unless standard output holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?}\n{self}");
        self
    }

    /// Panics unless standard error holds `text`.
    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        let found = self.stderr.contains(text);
        assert!(found, "expected {text:?} on standard error\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "$ {}\nexit status {:?}", self.command, self.code)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
