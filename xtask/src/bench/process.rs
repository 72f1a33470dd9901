//! A child that runs beside a measurement, and what it uses.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::command::describe;

const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it kills the child.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        child
            .map(Self)
            .with_context(|| format!("cannot start {}", describe(command)))
    }

    /// A field of its `status`, such as `VmRSS`, in MB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        Ok(number(&status, field).context("the process has ended")? * 1024.0 / 1e6)
    }

    /// In user and kernel mode, of all its threads so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let (mut clock, mut time) = (
            0,
            libc::timespec {
                tv_sec: 0,
                tv_nsec: 0,
            },
        );
        // SAFETY: each call writes only the one value that it is given.
        let has_failed = unsafe {
            libc::clock_getcpuclockid(self.0.id() as libc::pid_t, &mut clock) != 0
                || libc::clock_gettime(clock, &mut time) != 0
        };
        ensure!(!has_failed, "the process has ended");
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    }

    /// Whether it has a program on `sys_enter`.
    pub fn hooks_system_calls(&self) -> bool {
        self.descriptors()
            .is_ok_and(|all| all.iter().any(|info| info.contains("sys_enter")))
    }

    fn descriptors(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.0.id()))?;
        Ok(entries
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
            .collect())
    }

    pub fn descriptor_count(&self) -> Result<usize> {
        Ok(self.descriptors()?.len())
    }

    pub fn has_loaded_a_program(&self) -> bool {
        let is_program = |info: &String| info.contains("prog_id");
        self.descriptors()
            .is_ok_and(|all| all.iter().any(is_program))
    }

    /// What the kernel charges for the maps of its programs, in MB.
    pub fn map_memory(&self) -> Result<f64> {
        let mut maps: Vec<(f64, f64)> = self
            .descriptors()?
            .iter()
            .filter_map(|info| number(info, "map_id").zip(number(info, "memlock")))
            .collect();
        maps.sort_by(|a, b| a.0.total_cmp(&b.0));
        maps.dedup();
        Ok(maps.iter().map(|(_, bytes)| bytes / 1e6).sum())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn number(fields: &str, name: &str) -> Option<f64> {
    let mut values = fields
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    values.next()?.split_whitespace().next()?.parse().ok()
}

/// `podhold watch`, with the time at which each record arrived.
pub struct Watch {
    pub process: Background,
    pub attach_mode: String,
    records: Receiver<(Instant, Value)>,
}

impl Watch {
    pub fn start(mut podhold: Command) -> Result<Self> {
        podhold.args(["watch", "-o", "json"]).stdout(Stdio::piped());
        let mut process = Background::start(&mut podhold)?;
        let lines = BufReader::new(process.0.stdout.take().context("it has no output")?).lines();
        let (sender, records) = mpsc::channel();
        thread::spawn(move || {
            let mut parsed = lines.map_while(|line| serde_json::from_str(&line.ok()?).ok());
            parsed.try_for_each(|record| sender.send((Instant::now(), record)))
        });
        let mut watch = Self {
            process,
            attach_mode: String::new(),
            records,
        };
        let (_, start) = watch.until(|record| record["type"] == "start")?;
        watch.attach_mode = start["attach_mode"].as_str().unwrap_or_default().to_owned();
        Ok(watch)
    }

    /// Reads on, up to the record that `is_last` accepts.
    pub fn until(&self, mut is_last: impl FnMut(&Value) -> bool) -> Result<(Instant, Value)> {
        loop {
            let next = self.records.recv_timeout(PATIENCE);
            let (at, record) = next.context("podhold did not write the record that was due")?;
            if is_last(&record) {
                return Ok((at, record));
            }
        }
    }

    /// Interrupts podhold, and returns the records that have not been read.
    pub fn finish(self) -> Result<Vec<Value>> {
        self.process.signal(Signal::INT)?;
        Ok(self.records.iter().map(|(_, record)| record).collect())
    }
}
