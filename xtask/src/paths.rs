//! Where the sources, the build products and the downloaded tools are.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Overrides where downloaded and built tools are kept.
pub const CACHE_VARIABLE: &str = "PODHOLD_CACHE_DIR";

/// The root of the checkout.
pub fn workspace() -> PathBuf {
    // The run-time value stays right when checkouts share a target directory.
    let mut package = variable("CARGO_MANIFEST_DIR")
        .unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).to_owned());
    package.pop();
    package
}

/// Cargo's target directory.
pub fn target() -> PathBuf {
    variable("CARGO_TARGET_DIR").unwrap_or_else(|| workspace().join("target"))
}

/// Where tools are kept, outside the checkout so that clones and `cargo clean` leave them be.
pub fn cache() -> Result<PathBuf> {
    variable(CACHE_VARIABLE)
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("podhold")))
        .or_else(|| Some(env::home_dir()?.join(".cache/podhold")))
        .with_context(|| format!("there is no home directory: set {CACHE_VARIABLE}"))
}

/// Where cargo keeps the crates that it downloads.
pub fn cargo_home() -> Result<PathBuf> {
    variable("CARGO_HOME")
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("there is no home directory: set CARGO_HOME")
}

fn variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}
