//! Files from their makers' own sites.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::apt::{self, Package};
use crate::command::Run;

/// Saves `url` as `file`, provided that its SHA-256 is among those published at `checksums_url`.
pub fn verified(url: &str, checksums_url: &str, file: &Path) -> Result<()> {
    apt::install(&[Package::program("curl", "curl")])?;
    curl(url)
        .args(["--create-dirs", "--output"])
        .arg(file)
        .run()?;
    let published = curl(checksums_url).read()?;
    ensure!(
        published.contains(&sha256(file)?),
        "{url} does not match {checksums_url}"
    );
    Ok(())
}

/// A file's SHA-256, in hexadecimal.
pub fn sha256(file: &Path) -> Result<String> {
    let mut line = Command::new("sha256sum")
        .stdin(std::fs::File::open(file)?)
        .read()?;
    line.truncate(64);
    Ok(line)
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--retry",
        "3",
        url,
    ]);
    curl
}
