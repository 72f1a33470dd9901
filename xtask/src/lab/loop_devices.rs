//! Loop devices belong to no namespace, so those made in a lab would outlive it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::host;
use crate::command::Run;

const LOOP_MAJOR: &str = "7:";

/// Detaches the loop devices whose file is in the directory `state`, or on a file system that
/// only the lab with the mount table `mountinfo` has. One in use goes with its last user.
pub fn detach(state: &Path, mountinfo: &str) -> Result<()> {
    let machine = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
    let machine: HashSet<_> = mounts(&machine).map(|(device, _)| device).collect();
    let own: HashSet<_> = mounts(mountinfo)
        .filter(|(device, mount_point)| host::is_private(mount_point) && !machine.contains(device))
        .map(|(device, _)| device)
        .collect();
    let disk = rustix::fs::stat(state)?.st_dev;
    let disk = format!("{}:{}", rustix::fs::major(disk), rustix::fs::minor(disk));

    let table = Command::new("losetup")
        .args([
            "--list",
            "--noheadings",
            "--output",
            "NAME,BACK-MAJ:MIN,BACK-INO",
        ])
        .read()?;
    for row in table.lines() {
        let [name, device, inode] = row.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        if own.contains(device) || (device == disk && has_inode(state, inode)?) {
            Command::new("losetup").args(["--detach", name]).read()?;
        }
    }
    Ok(())
}

/// Thaws the lab's own disks, since a process that waits for a frozen one cannot be killed.
/// `root` leads to the lab's root directory.
pub fn thaw(root: &Path, mountinfo: &str) {
    let disks = mounts(mountinfo)
        .filter(|(device, point)| device.starts_with(LOOP_MAJOR) && host::is_private(point));
    for (_, point) in disks {
        let point = root.join(point.strip_prefix("/").unwrap_or(point));
        // It fails on one that is not frozen.
        Command::new("fsfreeze")
            .arg("--unfreeze")
            .arg(point)
            .read()
            .ok();
    }
}

/// Each mount's device number and mount point.
fn mounts(mountinfo: &str) -> impl Iterator<Item = (&str, &Path)> {
    mountinfo.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        Some((fields.nth(2)?, Path::new(fields.nth(1)?)))
    })
}

fn has_inode(dir: &Path, inode: &str) -> Result<bool> {
    let mut find = Command::new("find");
    find.arg(dir).args([
        "-ignore_readdir_race",
        "-xdev",
        "-inum",
        inode,
        "-print",
        "-quit",
    ]);
    Ok(!find.read()?.is_empty())
}
