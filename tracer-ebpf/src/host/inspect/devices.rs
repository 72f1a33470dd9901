//! Files that the kernel itself holds: those behind loop devices, swap files and NFS exports.

use tracer_core::model::{HolderKind, Name, NodePath};
use tracer_core::node::layout::{ReadFailures, Subject};
use tracer_core::node::mount::unescape;
use tracer_core::node::observation::{HeldMount, Hold, HoldOwner, NfsExport};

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
        more: 0,
    })
}

pub fn loops_by_path(
    node: &NodeMounts,
    loops: &[Loop],
    wanted: &Wanted,
    failures: &ReadFailures,
) -> Vec<Hold> {
    let holds = loops.iter().filter_map(|device| {
        let file = device.backing_file(failures)?;
        by_path(node, wanted, HolderKind::Loop, device.device(), &file)
    });
    holds.collect()
}

/// The kernel gives each one's path as the mount that it was opened through shows it.
pub fn swap_areas(failures: &ReadFailures) -> Vec<NodePath> {
    const TABLE: &str = "/proc/swaps";
    let table = failures.check(
        Subject::Detail("swap files"),
        TABLE,
        procfs::read(TABLE.as_ref()),
    );
    let path = |line: &[u8]| {
        Some(link_target(&unescape(
            line.split(u8::is_ascii_whitespace).next()?,
        )))
    };
    procfs::lines(&table.unwrap_or_default())
        .skip(1)
        .filter_map(path)
        .collect()
}

pub fn swap_files(node: &NodeMounts, wanted: &Wanted, failures: &ReadFailures) -> Vec<Hold> {
    let areas = swap_areas(failures).into_iter();
    areas
        .filter_map(|file| by_path(node, wanted, HolderKind::Swap, file.clone(), &file))
        .collect()
}

/// The NFS server's cache of exports, each of which holds its mount. Each network namespace has
/// its own, and podhold's need not be the node's.
pub fn nfs_exports(node: &NodeMounts, failures: &ReadFailures) -> Vec<NfsExport> {
    let task = node.fs.task();
    let cache = failures.check(
        Subject::Detail("NFS exports"),
        &task,
        task.read("net/rpc/nfsd.export/content"),
    );
    procfs::lines(&cache.unwrap_or_default())
        .filter_map(parse_export)
        .collect()
}

/// Reads `PATH<tab>CLIENT(OPTIONS)`. An entry that has expired is a comment.
fn parse_export(line: &[u8]) -> Option<NfsExport> {
    let path = line
        .split(|byte| *byte == b'\t')
        .next()
        .filter(|path| path.starts_with(b"/"))?;
    let (client, options) = str::from_utf8(line.get(path.len() + 1..)?)
        .ok()?
        .split_once('(')?;
    // NFSv4 makes up an entry for each directory above an export, which cannot be unexported.
    let is_made_up = options.split([',', ')']).any(|option| option == "v4root");
    (!is_made_up).then(|| NfsExport {
        path: link_target(&unescape(path)),
        client: Name::new(unescape(client.as_bytes())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_and_current_export_counts() {
        let export = parse_export(b"/srv/a\\040(b)\t10.0.0.0/8(rw,root_squash,sec=1)").unwrap();
        assert_eq!(
            (export.path, export.client),
            (NodePath::new("/srv/a (b)"), Name::new("10.0.0.0/8"))
        );
        for line in [
            "#path domain(flags)",
            "# /old\t*()",
            "/\t*(ro,v4root,fsid=0)",
            "/cut",
        ] {
            assert!(parse_export(line.as_bytes()).is_none(), "{line}");
        }
    }
}
