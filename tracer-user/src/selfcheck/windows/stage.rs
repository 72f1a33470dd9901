//! The demo's scratch node: one pod with a volume, in a temporary directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use tempfile::TempDir;

use super::roles::{CONTAINERS, HELD_FILE, HOLDER, POD, REMOVER};
use crate::cli::NodeArgs;
use crate::selfcheck::{Attempt, Holder};

const LOG: &str = r"logs\shop_web-0_9f00e058-808b-4fb4-b008-1854f8722feb\app\0.log";
const RUNTIME_ROOT: &str = "runtime";
const CONTAINER: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

pub struct Stage {
    scratch: TempDir,
}

impl Stage {
    pub fn new() -> anyhow::Result<Self> {
        let scratch = tempfile::Builder::new().prefix("podhold-").tempdir();
        let stage = Self {
            scratch: scratch.context("cannot make a scratch directory; set TMP")?,
        };
        stage.populate().context("cannot set up the scratch tree")?;
        Ok(stage)
    }

    fn populate(&self) -> anyhow::Result<()> {
        for file in [self.held_file(), self.path(LOG)] {
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(file, "")?;
        }
        fs::create_dir(self.path(POD).join(CONTAINERS))?;
        fs::create_dir(self.path(RUNTIME_ROOT))?;
        // A process has the name of its program, and podhold passes over its own.
        for name in [HOLDER, REMOVER] {
            fs::copy(std::env::current_exe()?, self.path(name))?;
        }
        Ok(())
    }

    fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.scratch.path().join(relative)
    }

    pub(super) fn held_file(&self) -> PathBuf {
        self.path(POD).join(HELD_FILE)
    }

    /// Where Docker would keep a container's scratch disk.
    pub(super) fn layer(&self) -> PathBuf {
        self.path(RUNTIME_ROOT)
            .join("windowsfilter")
            .join(CONTAINER)
    }

    /// Makes that layer the pod's.
    pub(super) fn add_container(&self) -> anyhow::Result<()> {
        let directory = self.path(RUNTIME_ROOT).join("containers").join(CONTAINER);
        fs::create_dir_all(&directory)?;
        fs::create_dir_all(self.layer())?;
        let config = r#"{"Name": "/k8s_app_web-0_shop_9f00e058-808b-4fb4-b008-1854f8722feb_0"}"#;
        Ok(fs::write(directory.join("config.v2.json"), config)?)
    }

    /// Saves what `why` would go by now.
    pub(super) fn snapshot(&self, file: &Path) -> anyhow::Result<()> {
        let mut podhold = Command::new(std::env::current_exe()?);
        podhold
            .args(["snapshot", "--no-daemon", "--file"])
            .arg(file);
        for (flag, directory) in [
            ("--kubelet-root", "kubelet"),
            ("--pod-logs", "logs"),
            ("--runtime-root", RUNTIME_ROOT),
        ] {
            podhold.arg(flag).arg(self.path(directory));
        }
        let output = podhold.output()?;
        let error = String::from_utf8_lossy(&output.stderr);
        anyhow::ensure!(output.status.success(), "{}", error.trim());
        Ok(())
    }

    pub fn node_args(&self) -> NodeArgs {
        NodeArgs {
            kubelet_root: Some(self.path("kubelet")),
            pod_logs: Some(self.path("logs")),
            runtime_root: Some(self.path(RUNTIME_ROOT)),
            ..NodeArgs::default()
        }
    }

    pub fn description(&self) -> String {
        format!("{HOLDER} has a file open in a volume of shop/web-0")
    }

    pub fn hold(&self) -> anyhow::Result<Holder> {
        Holder::start(self.role(HOLDER, "hold"))
    }

    pub fn tear_down(&self) -> anyhow::Result<Attempt> {
        Attempt::by(self.role(REMOVER, "tear-down"))
    }

    fn role(&self, program: &str, name: &str) -> Command {
        let mut command = Command::new(self.path(program));
        command.args(["demo-role", name]);
        command
    }
}
