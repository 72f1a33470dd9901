//! The time and memory that a million records take.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use super::figures::Sheet;
use crate::command::Run;
use crate::paths;
use crate::setup::apt::{self, Package};

const RECORDS: usize = 1_000_000;
const SAMPLE: &str = "tests/recordings/0.1.0/stuck.jsonl";
const TIME: &str = "/usr/bin/time";
const MOST_MEGABYTES: f64 = 100.0;

pub fn run(podhold: &Path, sheet: &mut Sheet) -> Result<()> {
    apt::install(&[Package::file("time", &[TIME])])?;
    let sample = fs::read_to_string(paths::workspace().join(SAMPLE))?;
    let sample = sample.lines().map(serde_json::from_str);
    let sample = sample.collect::<Result<Vec<Value>, _>>()?;
    let scratch = tempfile::tempdir()?;

    // A single type of record gives each its own pod, which is the worst case for memory.
    for only in [None, Some("teardown"), Some("phase"), Some("finding")] {
        sheet.heading(format!(
            "A million records, {}",
            only.map_or("as recorded".into(), |kind| format!(
                "each the {kind} of another pod"
            ))
        ));
        write_recording(&scratch.path().join("run"), &sample, only)?;
        let mut peak: f64 = 0.0;
        for arguments in [
            "report run --html page",
            "report run -o json",
            "compare run run --html page",
        ] {
            let (seconds, megabytes) = measure(podhold, arguments, scratch.path())?;
            sheet.figure(arguments, format!("{seconds:.1} s, {megabytes:.0} MB"));
            peak = peak.max(megabytes);
        }
        sheet.target(&format!("under {MOST_MEGABYTES} MB"), peak < MOST_MEGABYTES);
    }
    Ok(())
}

/// The sample again and again, with new pods and other durations.
fn write_recording(path: &Path, sample: &[Value], only: Option<&str>) -> Result<()> {
    let is_wanted = |record: &&Value| only.is_none_or(|kind| record["type"] == kind);
    let records = sample.iter().filter(is_wanted).cycle().take(RECORDS);
    let mut file = BufWriter::new(File::create(path)?);
    for (index, record) in records.enumerate() {
        let mut record = record.clone();
        let copy = only.map_or(index / sample.len(), |_| index);
        if let Some(uid) = record["pod_uid"].as_str() {
            record["pod_uid"] = format!("{copy:08x}{}", &uid[8..]).into();
        }
        if let Some(duration) = record["duration_ns"].as_u64() {
            record["duration_ns"] = (duration + duration * (copy as u64 % 997) / 997).into();
        }
        writeln!(file, "{record}")?;
    }
    Ok(file.flush()?)
}

/// Seconds on the clock, and the peak of resident memory in megabytes.
fn measure(podhold: &Path, arguments: &str, directory: &Path) -> Result<(f64, f64)> {
    let mut time = Command::new(TIME);
    time.args(["--format=%e %M", "--output=usage"]).arg(podhold);
    time.args(arguments.split(' ')).current_dir(directory);
    let result = time.stdout(Stdio::null()).read();
    // Recordings without teardowns are read to their end, and then have too few samples.
    if !result
        .as_ref()
        .is_err_and(|error| error.to_string().contains("too few samples"))
    {
        result?;
    }
    let usage = fs::read_to_string(directory.join("usage"))?;
    let mut figures = usage.lines().last().unwrap_or_default().split(' ');
    let mut next = || figures.next().and_then(|figure| figure.parse::<f64>().ok());
    let (seconds, kibibytes) = next().zip(next()).context("time gave no figures")?;
    Ok((seconds, kibibytes * 1024.0 / 1e6))
}
