//! Building the workspace, and learning from cargo where the programs are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{command, paths};

/// The executables of one build, by the name of their cargo target.
#[derive(Default)]
pub struct Programs {
    binaries: BTreeMap<String, PathBuf>,
    integration_tests: BTreeMap<String, PathBuf>,
}

impl Programs {
    /// Builds every program and test, so that `cargo test --workspace` finds nothing to do.
    pub fn build() -> Result<Self> {
        Self::build_with(&["--workspace", "--bins", "--tests"])
    }

    pub(crate) fn build_with(arguments: &[&str]) -> Result<Self> {
        let mut cargo = command::cargo();
        cargo.arg("build");
        Self::made_by(cargo, arguments)
    }

    /// `cargo` has its subcommand already.
    pub(crate) fn made_by(mut cargo: Command, arguments: &[&str]) -> Result<Self> {
        let output = cargo
            .arg("--message-format=json-render-diagnostics")
            .args(arguments)
            .current_dir(paths::workspace())
            .stderr(Stdio::inherit())
            .output()
            .context("cannot start cargo")?;
        ensure!(output.status.success(), "the build failed");

        let mut programs = Self::default();
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            programs.note(&serde_json::from_str(line)?);
        }
        Ok(programs)
    }

    fn note(&mut self, message: &Value) {
        let target = &message["target"];
        let (Some(name), Some(path)) = (target["name"].as_str(), message["executable"].as_str())
        else {
            return;
        };
        if target["kind"][0] == "test" {
            self.integration_tests.insert(name.to_owned(), path.into());
        } else if message["profile"]["test"] == false {
            self.binaries.insert(name.to_owned(), path.into());
        }
    }

    pub(crate) fn binary(&self, name: &str) -> Result<&Path> {
        Ok(self
            .binaries
            .get(name)
            .with_context(|| format!("cargo built no program {name}"))?)
    }

    pub(crate) fn integration_test(&self, name: &str) -> Result<&Path> {
        Ok(self
            .integration_tests
            .get(name)
            .with_context(|| format!("cargo built no test {name}"))?)
    }

    pub(crate) fn integration_test_names(&self) -> impl Iterator<Item = &str> {
        self.integration_tests.keys().map(String::as_str)
    }
}
