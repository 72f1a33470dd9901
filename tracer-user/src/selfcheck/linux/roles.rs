//! The processes that the demo starts.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::cli::DemoRole;
use crate::exit::Exit;

pub(super) const HOLDER_NAME: &str = "log-shipper";
pub(super) const VOLUME: &str = "volumes/kubernetes.io~empty-dir/cache";

pub fn play(role: DemoRole) -> anyhow::Result<Exit> {
    ensure!(
        is_started_by_podhold(),
        "this is a part of `podhold demo`, and not for use by itself"
    );
    match role {
        DemoRole::Hold { file } => hold(&file),
        DemoRole::TearDown { pod } => tear_down(&pod),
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
