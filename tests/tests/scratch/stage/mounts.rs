//! Mounts in the test thread's own namespace.

use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};

use podhold_tests::eventually;
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};

use super::make_dir;

/// Mounts on `target`, which is made if need be.
#[track_caller]
pub fn mount(source: impl AsRef<Path>, target: &Path, file_system: &str, options: &str) {
    let options = CString::new(options).unwrap();
    let flags = MountFlags::empty();
    rustix::mount::mount(
        source.as_ref(),
        make_dir(target),
        file_system,
        flags,
        &*options,
    )
    .unwrap_or_else(|error| panic!("mount {file_system} on {}: {error}", target.display()));
}

#[track_caller]
pub fn tmpfs(target: impl AsRef<Path>) -> PathBuf {
    let target = target.as_ref();
    mount("tmpfs", target, "tmpfs", "mode=755");
    target.into()
}

/// Binds `source` and the mounts under it. A missing `target` is made a directory.
#[track_caller]
pub fn bind(source: &Path, target: impl AsRef<Path>) -> PathBuf {
    let target = target.as_ref();
    if !target.exists() {
        make_dir(target);
    }
    rustix::mount::mount_bind_recursive(source, target).unwrap();
    target.into()
}

pub fn unmount(path: &Path) -> Result<(), Errno> {
    rustix::mount::unmount(path, UnmountFlags::empty())
}

#[track_caller]
pub fn assert_busy(path: &Path) {
    assert_eq!(unmount(path), Err(Errno::BUSY), "{}", path.display());
}

/// Waits, because the kernel lets go of rings, loop devices and messages in the background.
#[track_caller]
pub fn unmount_once_released(path: &Path) {
    eventually("the mount to be released", || unmount(path).ok());
}

/// A line of `mountinfo`. Escapes in it are left as they are.
pub struct Entry {
    pub point: PathBuf,
    pub file_system: String,
    pub options: String,
}

pub fn table() -> Vec<Entry> {
    let table = fs::read("/proc/thread-self/mountinfo").unwrap();
    let parse = |line: &str| {
        let (mount, super_block) = line.split_once(" - ")?;
        Some(Entry {
            point: mount.split(' ').nth(4)?.into(),
            file_system: super_block.split(' ').next()?.into(),
            options: super_block.rsplit(' ').next()?.into(),
        })
    };
    let table = String::from_utf8_lossy(&table);
    table.lines().map(|line| parse(line).unwrap()).collect()
}

/// The mount points on and under `path`.
pub fn under(path: &Path) -> Vec<PathBuf> {
    let points = table().into_iter().map(|entry| entry.point);
    points.filter(|point| point.starts_with(path)).collect()
}
