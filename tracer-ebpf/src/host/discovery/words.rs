//! A process's command line and environment, read under a deadline.

use std::time::Duration;

use tracer_core::model::Pid;

use crate::host::deadline::BoundedWorkers;
use crate::host::procfs::Task;

/// The words of `cmdline` or `environ`, or none if the process's memory is locked.
pub fn words(pid: Pid, entry: &'static str) -> Vec<String> {
    static READS: BoundedWorkers = BoundedWorkers::new();
    let read = READS.start(Duration::from_millis(500), move || {
        Task::process(pid).words(entry)
    });
    let words = read.wait().ok().and_then(Result::ok).unwrap_or_default();
    words
        .iter()
        .map(|word| String::from_utf8_lossy(word).into_owned())
        .collect()
}
