//! The demo's scratch node: one pod with a memory volume, in a mount namespace of its own.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, bail};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;
use tracer_core::id::Pid;

use super::roles::{HOLDER_NAME, VOLUME};
use crate::cli::NodeArgs;
use crate::commands::Exit;
use crate::platform::Attempt;

pub(super) const OWN_BINARY: &str = "/proc/self/exe";
const POD_UID: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";

pub struct Stage {
    scratch: TempDir,
    holder: Option<Child>,
}

impl Stage {
    /// To be called before the process has a second thread, which would stay behind in
    /// the old mount namespace.
    pub fn new() -> anyhow::Result<Self> {
        tracer_ebpf::check_privilege()?;
        enter_own_mount_namespace().context(
            "the demo mounts a tmpfs in a mount namespace of its own, which takes CAP_SYS_ADMIN. \
             Run it with sudo, or in a privileged pod",
        )?;
        let scratch = tempfile::Builder::new().prefix("podhold-").tempdir();
        let stage = Self {
            scratch: scratch.context("cannot make a scratch directory; set TMPDIR")?,
            holder: None,
        };
        stage.furnish().context("cannot set up the scratch tree")?;
        Ok(stage)
    }

    fn furnish(&self) -> anyhow::Result<()> {
        mount_tmpfs(self.scratch.path())?;
        let logs = self.path(&format!("logs/shop_web-0_{POD_UID}/app"));
        let volume = self.pod().join(VOLUME);
        for directory in [&logs, &volume, &self.pod().join("containers/app")] {
            fs::create_dir_all(directory)?;
        }
        mount_tmpfs(&volume)?;
        fs::write(volume.join("app.log"), "")?;
        fs::write(logs.join("0.log"), "")?;
        Ok(())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.scratch.path().join(relative)
    }

    fn pod(&self) -> PathBuf {
        self.path("kubelet/pods").join(POD_UID)
    }

    pub fn node_args(&self) -> NodeArgs {
        NodeArgs {
            kubelet_root: Some(self.path("kubelet")),
            pod_logs: Some(self.path("logs")),
            ..NodeArgs::default()
        }
    }

    pub fn description(&self) -> String {
        format!("{HOLDER_NAME} has a file open in the memory volume of shop/web-0")
    }

    /// Returns once the holder has its file open.
    pub fn hold(&mut self) -> anyhow::Result<Pid> {
        let mut command = role("hold", self.pod().join(VOLUME).join("app.log"));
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
        let status = role("tear-down", self.pod()).status()?;
        match status.code() {
            Some(code) if code == Exit::Clear as i32 => Ok(Attempt::Done),
            Some(code) if code == Exit::Blocked as i32 => Ok(Attempt::Blocked),
            _ => bail!("the demo's stand-in for kubelet failed ({status})"),
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Whatever is left goes with the namespace.
        let _ = self.release();
        let _ = rustix::mount::unmount(self.scratch.path(), UnmountFlags::DETACH);
    }
}

fn role(name: &str, path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(OWN_BINARY);
    command.env_clear().args(["demo-role", name]).arg(path);
    command
}

fn enter_own_mount_namespace() -> rustix::io::Result<()> {
    // SAFETY: the descriptor table, which other threads could lose, is not unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    // Private copies would keep the volumes of this node's real pods alive.
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", downstream)
}

fn mount_tmpfs(point: &Path) -> rustix::io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount("tmpfs", point, "tmpfs", flags, c"size=1m,mode=700")
}
