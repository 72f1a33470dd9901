//! Running other programs, with errors that say which one failed.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};

/// Ways to run a [`Command`] that treat an unsuccessful exit as an error.
pub trait Run {
    /// Runs with the output going where ours does.
    fn run(&mut self) -> Result<()>;
    /// Runs silently and returns the standard output. An error carries the standard error.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .status()
            .with_context(|| format!("cannot start {}", describe(self)))?;
        ensure!(status.success(), "{} failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stderr(Stdio::piped())
            .output()
            .with_context(|| format!("cannot start {}", describe(self)))?;
        stdout_of(&describe(self), &output)
    }
}

/// What a command printed if it succeeded, and otherwise an error with its standard error.
pub(crate) fn stdout_of(description: &str, output: &Output) -> Result<String> {
    let Output {
        status,
        stdout,
        stderr,
    } = output;
    let complaint = String::from_utf8_lossy(stderr);
    ensure!(
        status.success(),
        "{description} failed ({status}): {}",
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(stdout).trim_end().to_owned())
}

pub(crate) fn describe(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    format!("`{}`", words.join(" "))
}

/// Looks for a program on `PATH`, and in the directories that only root has on it.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

/// A cargo command that behaves as it would from a shell.
pub(crate) fn cargo() -> Command {
    let mut command = Command::new("cargo");
    // `cargo run` describes xtask in these. Build scripts that watch them would otherwise run
    // again on every switch between plain cargo and xtask.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}
