//! Tests podhold on other kernels than this machine's, since each has its own verifier and layouts.

mod disk;
mod initramfs;
mod kernel;
mod qemu;

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

pub use self::kernel::Kernel;
use self::kernel::Mirror;
use crate::build::Programs;
use crate::command::Run;
use crate::setup::apt::{self, Package};
use crate::setup::busybox::Busybox;
use crate::test::skip;

const SYSTEM_PACKAGES: &[Package] = &[
    Package::program("qemu-system-x86", qemu::PROGRAM),
    Package::program("cpio", "cpio"),
    Package::program("e2fsprogs", "mkfs.ext4"),
    Package::program("xz-utils", "xz"),
];

/// Each attach mode with its tests. A scan is the same in both.
const SUITES: [(&str, &str); 2] = [
    ("fentry", "tracing::"),
    ("tracepoint", "holders::,tracing::"),
];

/// Tests on `only` that kernel, or else on all, also after one has failed.
pub fn run(only: Option<Kernel>, filter: Option<&str>, programs: &Programs) -> Result<()> {
    if env::consts::ARCH != "x86_64" {
        return skip(
            "the guests",
            "they are x86_64, and run this machine's own build",
        );
    }
    let Some(mirror) = Mirror::configured() else {
        return skip(
            "the guests",
            "their kernels come from Debian, and apt lists no Debian mirror",
        );
    };
    apt::install(SYSTEM_PACKAGES)?;
    let busybox = Busybox::install()?;
    let scratch = tempfile::tempdir()?;
    let disk = scratch.path().join("disk");
    disk::write(programs, &busybox, &disk)?;

    let mut guests = Vec::new();
    let kernels = only.as_ref().map(std::slice::from_ref);
    for kernel in kernels.unwrap_or(Kernel::value_variants()) {
        let package = kernel.install(&mirror)?;
        let image = find_file(&package, "vmlinuz-*")?.context("the package has no kernel")?;
        let initramfs = scratch.path().join(kernel.to_string());
        initramfs::write(&package, &busybox, &initramfs)?;
        guests.extend(SUITES.map(|suite| (*kernel, suite, image.clone(), initramfs.clone())));
    }
    let waiting = Mutex::new(guests.into_iter());
    let failed = Mutex::new(Vec::new());
    let next = || waiting.lock().ok()?.next();
    let work = || {
        while let Some((kernel, (mode, tests), image, initramfs)) = next() {
            let (started, tests) = (Instant::now(), filter.unwrap_or(tests));
            let variables = format!("PODHOLD_TEST_ATTACH={mode} FILTERS={tests}");
            match (
                qemu::boot(&image, &initramfs, &disk, &variables),
                failed.lock(),
            ) {
                (Err(error), Ok(mut failed)) => {
                    failed.push(format!("Linux {kernel}, {mode}: {error:#}"))
                }
                _ => eprintln!("Linux {kernel}, {mode}: ok in {:.0?}", started.elapsed()),
            }
        }
    };
    let cores = thread::available_parallelism()?.get();
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let failed = failed.into_inner()?;
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// A file under `dir` whose name matches the shell pattern `name`.
fn find_file(dir: &Path, name: &str) -> Result<Option<PathBuf>> {
    let found = Command::new("find")
        .arg(dir)
        .args(["-type", "f", "-name", name, "-print", "-quit"])
        .read()?;
    Ok((!found.is_empty()).then(|| found.into()))
}

fn write_script(path: &Path, script: &str) -> Result<()> {
    fs::write(path, script)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}
