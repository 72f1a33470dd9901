//! Building podhold.exe on Linux, and testing it under Wine.

mod wine;

use std::process::Command;

use anyhow::{Context, Result};

pub(crate) use self::wine::Wine;
use crate::command::Run;
use crate::cross::WINDOWS;

/// The packages that run on Windows.
const PACKAGES: [&str; 3] = [
    "--package=tracer-etw",
    "--package=podhold",
    "--package=kubectl-podhold",
];

/// `cargo xtask windows SUBCOMMAND ...`.
pub fn cargo(arguments: &[String]) -> Result<()> {
    let (subcommand, rest) = arguments.split_first().context("give a cargo command")?;
    let mut cargo = WINDOWS.cargo(subcommand)?;
    cargo.args(rest);
    match subcommand.as_str() {
        "run" | "test" | "bench" => Wine::install()?.run(cargo),
        _ => cargo.run(),
    }
}

pub(crate) fn clippy() -> Result<Command> {
    let mut clippy = WINDOWS.cargo("clippy")?;
    clippy.args(["--locked", "--all-targets"]).args(PACKAGES);
    Ok(clippy)
}

pub(crate) fn test(filter: Option<&str>) -> Result<()> {
    if std::env::consts::ARCH != "x86_64" {
        return crate::skip::skip("the Windows tests", "Wine runs podhold.exe only on x86-64");
    }
    let mut test = WINDOWS.cargo("test")?;
    test.args(["--no-fail-fast", "--tests"])
        .args(PACKAGES)
        .args(filter);
    Wine::install()?.run(test)
}
