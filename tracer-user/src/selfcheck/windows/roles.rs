//! The processes that the demo starts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;

use crate::cli::DemoRole;
use crate::exit::Exit;

pub(super) const HOLDER: &str = "log-shipper.exe";
pub(super) const REMOVER: &str = "demo-kubelet.exe";
pub(super) const POD: &str = r"kubelet\pods\9f00e058-808b-4fb4-b008-1854f8722feb";
/// In the pod's directory.
pub(super) const HELD_FILE: &str = r"volumes\kubernetes.io~empty-dir\cache\app.log";
pub(super) const CONTAINERS: &str = "containers";

const SHARE_READ_WRITE: u32 = 0x3;
const SHARING_VIOLATION: i32 = 32;

/// It is a copy of podhold in the demo's directory, and touches nothing outside that.
pub fn play(role: DemoRole) -> anyhow::Result<Exit> {
    let program = std::env::current_exe()?;
    let is_copy = [HOLDER, REMOVER].iter().any(|name| program.ends_with(name));
    let stage = program.parent().filter(|_| is_copy);
    let pod = stage
        .context("this is a part of `podhold demo`, and not for use by itself")?
        .join(POD);
    match role {
        DemoRole::Hold => hold(&pod.join(HELD_FILE)),
        DemoRole::TearDown => tear_down(&pod),
    }
}

fn hold(file: &Path) -> anyhow::Result<Exit> {
    let held = File::options()
        .read(true)
        .share_mode(SHARE_READ_WRITE)
        .open(file);
    let _held = held.with_context(|| file.display().to_string())?;
    writeln!(io::stdout())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(Exit::Clear)
}

fn tear_down(pod: &Path) -> anyhow::Result<Exit> {
    let file = pod.join(HELD_FILE);
    match fs::remove_file(&file) {
        Err(error) if error.raw_os_error() == Some(SHARING_VIOLATION) => return Ok(Exit::Blocked),
        result => result?,
    }
    fs::remove_dir(pod.join(CONTAINERS))?;
    let mut directories = file
        .ancestors()
        .skip(1)
        .take_while(|directory| directory.starts_with(pod));
    directories.try_for_each(fs::remove_dir)?;
    Ok(Exit::Clear)
}
