//! The root disk that guests boot from: busybox, some programs, and a script that runs them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::write_script;
use crate::command::{Run, find_program};
use crate::setup::busybox::Busybox;

/// The image is a sparse file.
const SIZE: &str = "2G";

/// `programs` come with the names that the script `work` calls them by.
pub fn write(
    programs: &[(&str, &Path)],
    work: &str,
    busybox: &Busybox,
    image: &Path,
) -> Result<()> {
    let root = tempfile::tempdir()?;
    let root = root.path();
    busybox.populate(root)?;
    write_script(&root.join("init"), include_str!("init.sh"))?;
    fs::write(root.join("work"), work)?;
    for (name, program) in programs {
        copy(program, &root.join("opt").join(name))?;
        copy_libraries(program, root)?;
    }
    // A temporary directory is its owner's alone, and some tests drop their privileges.
    fs::set_permissions(root, fs::metadata(root.join("opt"))?.permissions())?;

    Command::new(find_program("mkfs.ext4").context("mkfs.ext4 is not installed")?)
        .args(["-q", "-d"])
        .args([root, image])
        .arg(SIZE)
        .read()
        .map(drop)
}

fn copy_libraries(program: &Path, root: &Path) -> Result<()> {
    // It fails on a static program.
    let listing = Command::new("ldd").arg(program).read().unwrap_or_default();
    for library in listing
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
    {
        copy(
            Path::new(library),
            &root.join(library.trim_start_matches('/')),
        )?;
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file has a directory")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
