//! The processes that the demo starts.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::commands::Exit;

pub(super) const HOLDER_NAME: &str = "log-shipper";
pub(super) const VOLUME: &str = "volumes/kubernetes.io~empty-dir/cache";

#[derive(clap::Subcommand)]
pub enum Role {
    /// Keep a file open until standard input ends
    Hold { file: PathBuf },
    /// Unmount a pod's volume and remove its directory, as kubelet would
    TearDown { pod: PathBuf },
}

impl Role {
    pub fn play(self) -> anyhow::Result<Exit> {
        ensure!(
            is_started_by_podhold(),
            "this is a part of `podhold demo`, and not for use by itself"
        );
        match self {
            Self::Hold { file } => hold(&file),
            Self::TearDown { pod } => tear_down(&pod),
        }
    }
}

/// podhold unmounts and removes nothing but what the demo made.
fn is_started_by_podhold() -> bool {
    let parent = format!("/proc/{}/exe", std::os::unix::process::parent_id());
    let [own, parents] = ["/proc/self/exe", &parent].map(|link| fs::read_link(link).ok());
    own.is_some() && own == parents
}

fn hold(file: &Path) -> anyhow::Result<Exit> {
    rustix::thread::set_name(&CString::new(HOLDER_NAME)?)?;
    let _held = File::open(file).with_context(|| file.display().to_string())?;
    writeln!(io::stdout())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(Exit::Clear)
}

fn tear_down(pod: &Path) -> anyhow::Result<Exit> {
    rustix::thread::set_name(c"demo-kubelet")?;
    let volume = pod.join(VOLUME);
    match rustix::mount::unmount(&volume, UnmountFlags::empty()) {
        Err(Errno::BUSY) => return Ok(Exit::Blocked),
        result => result?,
    }
    fs::remove_dir(volume)?;
    fs::remove_dir_all(pod)?;
    Ok(Exit::Clear)
}
