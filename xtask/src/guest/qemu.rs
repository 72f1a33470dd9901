//! Boots one guest and reads its verdict off the serial console.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

pub const PROGRAM: &str = "qemu-system-x86_64";
const TIME_LIMIT: &str = "10m";

/// Runs the guest to its end, and copies its console to standard output.
pub fn boot(kernel: &Path, initramfs: &Path, disk: &Path) -> Result<()> {
    // The kernel hands init what it doesn't know as environment variables.
    let ci = env::var("CI").unwrap_or_default();
    let mut qemu = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, PROGRAM])
        // Emulation works everywhere, also inside another virtual machine.
        .args([
            "-accel",
            "tcg",
            "-smp",
            "2",
            "-m",
            "2G",
            "-nodefaults",
            "-no-reboot",
        ])
        .args(["-nic", "none", "-display", "none", "-serial", "stdio"])
        .args([
            "-append",
            &format!("console=ttyS0 loglevel=3 panic=-1 mitigations=off CI={ci}"),
        ])
        .args([
            "-drive",
            &format!("file={},format=raw,if=virtio,snapshot=on", disk.display()),
        ])
        .arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;

    let mut passed = None;
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        match String::from_utf8_lossy(&line?).trim_end() {
            "guest passed" => passed = Some(true),
            "guest failed" => passed = Some(false),
            line => println!("{line}"),
        }
    }
    let status = qemu.wait()?;
    match passed {
        Some(true) => Ok(()),
        Some(false) => bail!("a check failed"),
        None => bail!("it crashed, or did not finish in {TIME_LIMIT} (QEMU: {status})"),
    }
}
