//! A memory cgroup under this process's own, whose peak is what a container's limit must allow.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result};

pub struct MemoryCgroup {
    directory: PathBuf,
    peak_file: &'static str,
}

impl MemoryCgroup {
    pub fn new() -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let path = |marker| {
            own.lines()
                .find_map(|line| Some(line.split_once(marker)?.1))
        };
        let (parent, peak_file) = match path(":memory:/") {
            Some(own) => (
                Path::new("/sys/fs/cgroup/memory").join(own),
                "memory.max_usage_in_bytes",
            ),
            None => (
                Path::new("/sys/fs/cgroup").join(path("0::/").unwrap_or("")),
                "memory.peak",
            ),
        };
        let directory = parent.join(format!("podhold-bench-{}", process::id()));
        fs::create_dir(&directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
        Ok(Self {
            directory,
            peak_file,
        })
    }

    pub fn admit(&self, command: &mut Command) -> Result<()> {
        let members = File::options()
            .write(true)
            .open(self.directory.join("cgroup.procs"))?;
        // SAFETY: the closure makes one call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || (&members).write_all(b"0")) };
        Ok(())
    }

    /// With BPF maps and other kernel memory. The program's code counts only where it was first read.
    pub fn peak_mb(&self) -> Result<f64> {
        let peak = fs::read_to_string(self.directory.join(self.peak_file));
        let peak = peak.context("the memory controller is not delegated to this cgroup")?;
        Ok(peak.trim().parse::<f64>()? / 1e6)
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.directory);
    }
}
