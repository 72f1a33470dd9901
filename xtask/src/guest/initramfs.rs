//! A guest's first file system: busybox, the modules of its kernel, and an init that loads them.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{find_file, write_script};
use crate::command::Run;
use crate::setup::busybox::Busybox;

/// What the root disk and the tests need. A kernel may have any of them built in.
const MODULES: [&str; 7] = [
    "virtio_pci",
    "virtio_blk",
    "crc32c_generic",
    "ext4",
    "loop",
    "fuse",
    "overlay",
];

/// Writes `archive` for the kernel package that is unpacked in `package`.
pub fn write(package: &Path, busybox: &Busybox, archive: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    busybox.populate(root.path())?;
    write_script(&root.path().join("init"), include_str!("load-modules.sh"))?;

    let mut modules = Modules {
        package,
        loaded_before: Vec::new(),
        dir: &root.path().join("modules"),
    };
    fs::create_dir(modules.dir)?;
    for name in MODULES {
        modules.add(name)?;
    }

    Command::new("sh")
        .args([
            "-c",
            "find . | cpio --quiet --create --format=newc --owner=0:0",
        ])
        .current_dir(root.path())
        .stdout(File::create(archive)?)
        .run()
}

/// Copies modules under names that sort in the order in which they can be loaded.
struct Modules<'a> {
    package: &'a Path,
    dir: &'a Path,
    loaded_before: Vec<String>,
}

impl Modules<'_> {
    fn add(&mut self, name: &str) -> Result<()> {
        if self.loaded_before.iter().any(|loaded| loaded == name) {
            return Ok(());
        }
        let Some(file) = find_file(self.package, &format!("{name}.ko*"))? else {
            return Ok(());
        };
        // With --force, xz passes an uncompressed module through.
        let module = Command::new("xz")
            .args(["--decompress", "--force", "--stdout"])
            .arg(file)
            .output()?;
        anyhow::ensure!(
            module.status.success(),
            "cannot decompress the module {name}"
        );
        for dependency in dependencies(&module.stdout) {
            self.add(dependency)?;
        }
        let position = self.loaded_before.len();
        fs::write(
            self.dir.join(format!("{position:02}-{name}.ko")),
            module.stdout,
        )?;
        self.loaded_before.push(name.to_owned());
        Ok(())
    }
}

/// Reads the `depends=a,b` string of the module's `.modinfo` section.
fn dependencies(module: &[u8]) -> impl Iterator<Item = &str> {
    let list = module
        .split(|byte| *byte == 0)
        .find_map(|text| text.strip_prefix(b"depends="));
    list.and_then(|list| str::from_utf8(list).ok())
        .unwrap_or_default()
        .split_terminator(',')
}

#[cfg(test)]
mod tests {
    use super::dependencies;

    #[test]
    fn reads_a_modules_dependencies() {
        let names = |module| dependencies(module).collect::<Vec<_>>();
        assert_eq!(
            names(b"license=GPL\0depends=jbd2,crc16\0name=ext4\0"),
            ["jbd2", "crc16"]
        );
        assert!(names(b"license=GPL\0depends=\0name=loop\0").is_empty());
    }
}
