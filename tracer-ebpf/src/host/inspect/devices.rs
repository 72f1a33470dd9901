//! Files that the kernel itself holds: those behind loop devices, and swap files.

use tracer_core::model::{HolderKind, NodePath};
use tracer_core::node::mount::unescape;
use tracer_core::node::observation::{HeldMount, Hold, HoldOwner};

use super::kernel_scan::{Loop, Wanted};
use crate::host::mounts::NodeMounts;
use crate::host::procfs::{self, link_target};

fn by_path(
    node: &NodeMounts,
    wanted: &Wanted,
    kind: HolderKind,
    owner: NodePath,
    file: &NodePath,
) -> Option<Hold> {
    let mount = node
        .mounts
        .containing(node.fs.namespace, file)
        .filter(|mount| wanted.mounts.contains(&mount.id))?;
    Some(Hold {
        kind,
        owner: HoldOwner::Kernel(owner),
        mount: HeldMount::Listed(mount.id),
        device: mount.device,
        path: mount.to_fs_path(file)?,
        is_truncated: false,
    })
}

pub fn loops_by_path(node: &NodeMounts, loops: &[Loop], wanted: &Wanted) -> Vec<Hold> {
    let holds = loops.iter().filter_map(|device| {
        let text = procfs::read(&device.sysfs().join("loop/backing_file")).ok()?;
        let file = link_target(text.strip_suffix(b"\n")?);
        by_path(node, wanted, HolderKind::Loop, device.device(), &file)
    });
    holds.collect()
}

/// The kernel gives a swap file's path as the mount that it was opened through shows it.
pub fn swap_files(node: &NodeMounts, wanted: &Wanted) -> Vec<Hold> {
    let table = procfs::read("/proc/swaps".as_ref()).unwrap_or_default();
    let holds = procfs::lines(&table).skip(1).filter_map(|line| {
        let file = link_target(&unescape(line.split(u8::is_ascii_whitespace).next()?));
        by_path(node, wanted, HolderKind::Swap, file.clone(), &file)
    });
    holds.collect()
}
