//! The standard library's source, for the targets that have to build their own.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{cached, conda};
use crate::command::Run;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The source of Rust `version`. `select` points a command at that toolchain.
pub fn library(version: &str, select: impl Fn(Command) -> Command) -> Result<PathBuf> {
    let sysroot = select(Command::new("rustc"))
        .args(["--print", "sysroot"])
        .read()?;
    let component = Path::new(&sysroot).join(LIBRARY);
    let mut rustup = select(Command::new("rustup"));
    if component.exists() || rustup.args(["component", "add", "rust-src"]).read().is_ok() {
        return Ok(component);
    }
    let prefix = cached(&format!("rust-src-{version}"), |dir| {
        conda::install(dir, &[format!("rust-src={version}")])
            .context("rustup could not add rust-src either")
    })?;
    Ok(prefix.join(LIBRARY))
}
