//! The demo's scratch node: one pod with a volume, in a temporary directory.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, bail};
use tempfile::TempDir;
use tracer_core::id::Pid;

use super::roles::{CONTAINERS, HELD_FILE, HOLDER, POD, REMOVER};
use crate::cli::NodeArgs;
use crate::commands::Exit;
use crate::platform::Attempt;

const LOG: &str = r"logs\shop_web-0_9f00e058-808b-4fb4-b008-1854f8722feb\app\0.log";
const RUNTIME_ROOT: &str = "runtime";

pub struct Stage {
    scratch: TempDir,
    holder: Option<Child>,
}

impl Stage {
    pub fn new() -> anyhow::Result<Self> {
        let scratch = tempfile::Builder::new().prefix("podhold-").tempdir();
        let stage = Self {
            scratch: scratch.context("cannot make a scratch directory; set TMP")?,
            holder: None,
        };
        stage.furnish().context("cannot set up the scratch tree")?;
        Ok(stage)
    }

    fn furnish(&self) -> anyhow::Result<()> {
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
            .join(r"windowsfilter\0123456789abcdef")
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

    /// Returns once the holder has its file open.
    pub fn hold(&mut self) -> anyhow::Result<Pid> {
        let mut command = self.role(HOLDER, "hold");
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let holder = (self.holder).insert(holder.context("cannot start the demo's holder")?);
        if let Some(ready) = &mut holder.stdout {
            let ready = ready.read_exact(&mut [0]);
            ready.context("the demo's holder did not open its file")?;
        }
        Ok(Pid(holder.id()))
    }

    pub fn release(&mut self) -> anyhow::Result<()> {
        // Waiting closes its standard input, at which it ends.
        if let Some(mut holder) = self.holder.take() {
            holder.wait()?;
        }
        Ok(())
    }

    pub fn tear_down(&self) -> anyhow::Result<Attempt> {
        let status = self.role(REMOVER, "tear-down").status()?;
        match status.code() {
            Some(code) if code == Exit::Clear as i32 => Ok(Attempt::Done),
            Some(code) if code == Exit::Blocked as i32 => Ok(Attempt::Blocked),
            _ => bail!("the demo's stand-in for kubelet failed ({status})"),
        }
    }

    fn role(&self, program: &str, name: &str) -> Command {
        let mut command = Command::new(self.path(program));
        command.args(["demo-role", name]);
        command
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // The directory cannot go while it runs.
        let _ = self.release();
    }
}
