//! The demo's scratch node: one pod with a memory volume, in a mount namespace of its own.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;

use super::roles::{HOLDER_NAME, VOLUME};
use crate::cli::NodeArgs;
use crate::selfcheck::{Attempt, Holder};

pub(super) const OWN_BINARY: &str = "/proc/self/exe";
const POD_UID: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";

pub struct Stage {
    scratch: TempDir,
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
        // The image has no /tmp and may be read-only, but every pod has /dev/shm.
        let has_own = std::env::var_os("TMPDIR").is_some() || Path::new("/tmp").exists();
        let parent = if has_own {
            std::env::temp_dir()
        } else {
            "/dev/shm".into()
        };
        let scratch = tempfile::Builder::new()
            .prefix("podhold-")
            .tempdir_in(parent);
        let stage = Self {
            scratch: scratch.context("cannot make a scratch directory; set TMPDIR")?,
        };
        stage.populate().context("cannot set up the scratch tree")?;
        Ok(stage)
    }

    fn populate(&self) -> anyhow::Result<()> {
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

    pub fn hold(&self) -> anyhow::Result<Holder> {
        Holder::start(role("hold", self.pod().join(VOLUME).join("app.log")))
    }

    pub fn tear_down(&self) -> anyhow::Result<Attempt> {
        Attempt::by(role("tear-down", self.pod()))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Whatever is left goes with the namespace.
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
