//! Running things as root, while builds and downloads stay the user's.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::find_program;
use crate::paths;

/// What the tests and the lab go by, and sudo would drop.
const KEPT_VARIABLES: [&str; 3] = ["CI", "NO_COLOR", "RUST_BACKTRACE"];

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The words that make the command after them run as root. `NAME=VALUE` words may come between.
pub(crate) fn prefix() -> Result<Vec<String>> {
    if is_root() {
        return Ok(vec!["env".to_owned()]);
    }
    ensure!(
        find_program("sudo").is_some(),
        "this needs root, and sudo is not installed"
    );
    let mut words = vec![
        "sudo".to_owned(),
        "env".to_owned(),
        format!("{}={}", paths::CACHE_VARIABLE, paths::cache()?.display()),
    ];
    let ours = |name: &str| name.starts_with("PODHOLD_") || KEPT_VARIABLES.contains(&name);
    words.extend(env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| ours(name))?;
        Some(format!("{name}={}", value.display()))
    }));
    Ok(words)
}

/// A command that runs its arguments as root, through sudo if need be.
pub(crate) fn command(first_word: impl AsRef<OsStr>) -> Result<Command> {
    let words = prefix()?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(first_word);
    Ok(command)
}

/// Returns only to root: for anyone else, it starts this program again under sudo, with
/// `extra_arguments` after the present ones.
pub fn escalate(extra_arguments: &[&OsStr]) -> Result<()> {
    if is_root() {
        return Ok(());
    }
    let mut again = command(env::current_exe()?)?;
    Err(again
        .args(env::args_os().skip(1))
        .args(extra_arguments)
        .exec())
    .context("cannot run sudo")
}
