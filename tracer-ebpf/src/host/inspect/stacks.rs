//! The device-mapper devices on top of a loop device. While there is one, `losetup -d` succeeds
//! and frees nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tracer_core::model::{Name, NodePath};
use tracer_core::node::layout::ReadFailures;

use super::kernel_scan::{LOOPS, Loop};
use crate::host::procfs;

/// Real stacks have a handful of levels. The limit is for one that changes while it is read.
const MAX_DEPTH: usize = 16;

pub fn read(loops: &[Loop], failures: &ReadFailures) -> BTreeMap<NodePath, Vec<Name>> {
    let stacks = loops
        .iter()
        .map(|device| (device.device(), names_above(&device.sysfs(), failures)));
    stacks.filter(|(_, names)| !names.is_empty()).collect()
}

/// In an order in which they can be removed: each comes before all that it is built on.
fn names_above(disk: &Path, failures: &ReadFailures) -> Vec<Name> {
    let mut partitions = entries(disk, failures);
    partitions.retain(|entry| entry.join("partition").exists());
    let mut names = Vec::new();
    for device in partitions.iter().map(PathBuf::as_path).chain([disk]) {
        add_holders(device, MAX_DEPTH, failures, &mut names);
    }
    names
}

fn add_holders(device: &Path, depth: usize, failures: &ReadFailures, names: &mut Vec<Name>) {
    let Some(depth) = depth.checked_sub(1) else {
        return;
    };
    for holder in entries(&device.join("holders"), failures) {
        add_holders(&holder, depth, failures, names);
        let name = failures.check(
            LOOPS,
            holder.display(),
            procfs::read(&holder.join("dm/name")),
        );
        let name = name.map(|name| Name::new(name.trim_ascii_end()));
        names.extend(name.filter(|name| !names.contains(name)));
    }
}

fn entries(directory: &Path, failures: &ReadFailures) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = failures.check(LOOPS, directory.display(), entries);
    let mut paths = Vec::from_iter(entries.iter().flatten().map(fs::DirEntry::path));
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn each_device_comes_before_those_under_it() {
        let sysfs = tempfile::tempdir().unwrap();
        let at = |path: &str| sysfs.path().join(path);
        for (upper, name, lower) in [
            ("dm-0", "data", "loop0"),
            ("dm-1", "metadata", "loop0/loop0p1"),
            ("dm-2", "pool", "dm-0"),
            ("dm-2", "pool", "dm-1"),
            ("dm-3", "thin", "dm-2"),
        ] {
            fs::create_dir_all(at(upper).join("dm")).unwrap();
            fs::write(at(upper).join("dm/name"), format!("{name}\n")).unwrap();
            fs::create_dir_all(at(lower).join("holders")).unwrap();
            symlink(at(upper), at(lower).join("holders").join(upper)).unwrap();
        }
        fs::write(at("loop0/loop0p1/partition"), "1\n").unwrap();
        let failures = ReadFailures::default();
        assert_eq!(
            names_above(&at("loop0"), &failures),
            ["thin", "pool", "metadata", "data"].map(Name::new)
        );
        assert!(failures.gaps().is_empty());
    }
}
