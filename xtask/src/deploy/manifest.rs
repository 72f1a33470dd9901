//! `cargo xtask manifest`: the plain manifest, which is the chart with its defaults.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::Run;

const HEAD: &str = "\
# Made from the Helm chart by `cargo xtask manifest`.
# Replace registry.invalid/podhold with your own build of deploy/image.
apiVersion: v1
kind: Namespace
metadata:
  name: podhold
  labels:
    pod-security.kubernetes.io/enforce: privileged
";

pub fn path() -> PathBuf {
    super::file("podhold.yaml")
}

pub fn render() -> Result<String> {
    let objects = Command::new(super::helm()?)
        .args(["template", "podhold", "--namespace", "podhold"])
        .arg(super::chart())
        .read()?;
    let is_kept = |line: &&str| !line.is_empty() && !line.starts_with("# Source:");
    let lines = objects.lines().filter(is_kept);
    Ok(lines.fold(HEAD.to_owned(), |text, line| text + line + "\n"))
}

pub fn update() -> Result<()> {
    Ok(fs::write(path(), render()?)?)
}
