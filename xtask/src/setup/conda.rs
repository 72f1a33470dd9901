//! Programs that Debian lacks, from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, find_program};

/// The first conda client on `PATH`.
pub fn client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(find_program)
}

/// Installs exactly `packages`, without their dependencies, under `prefix`.
pub fn install(prefix: &Path, packages: &[String]) -> Result<()> {
    let names = packages.join(" ");
    let client = client()
        .with_context(|| format!("install micromamba, which fetches {names} from conda-forge"))?;
    Command::new(client)
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args([
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(prefix)
        .args(packages)
        .run()
}
