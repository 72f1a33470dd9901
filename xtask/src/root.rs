//! Running things as root, while builds and downloads stay the user's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::find_program;
use crate::paths;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs `program` as root, through sudo if need be, with `variables` set.
pub(crate) fn command(program: impl AsRef<OsStr>, variables: &[(&str, &OsStr)]) -> Result<Command> {
    if is_root() {
        let mut command = Command::new(program);
        command.envs(variables.iter().copied());
        return Ok(command);
    }
    let mut sudo =
        Command::new(find_program("sudo").context("this needs root, and there is no sudo")?);
    // sudo resets the environment, so the variables travel as arguments.
    sudo.arg("env");
    for (name, value) in variables {
        let mut assignment = OsString::from(format!("{name}="));
        assignment.push(value);
        sudo.arg(assignment);
    }
    sudo.arg(program);
    Ok(sudo)
}

/// Returns only to root: for anyone else, it starts this program again under sudo.
pub fn escalate() -> Result<()> {
    if is_root() {
        return Ok(());
    }
    let (cache, target) = (paths::cache()?, paths::target());
    let variables = [
        (paths::CACHE_VARIABLE, cache.as_ref()),
        ("CARGO_TARGET_DIR", target.as_ref()),
    ];
    let error = command(env::current_exe()?, &variables)?
        .args(env::args_os().skip(1))
        .exec();
    Err(error).context("cannot run sudo")
}
