//! Boots one guest and reads its verdict off the serial console.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

pub const PROGRAM: &str = "qemu-system-x86_64";
const TIME_LIMIT: &str = "15m";

/// Runs the guest to its end, and then prints its console in one piece.
pub fn boot(kernel: &Path, initramfs: &Path, disk: &Path, variables: &str) -> Result<()> {
    // The kernel hands init what it doesn't know as environment variables.
    let ci = env::var("CI").unwrap_or_default();
    let arguments =
        format!("console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off CI={ci} {variables}");
    let drive = format!("file={},format=raw,if=virtio,snapshot=on", disk.display());
    let qemu = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, PROGRAM])
        // Emulation works everywhere, also inside another virtual machine. With two
        // emulated CPUs, a guest can hang as its kernel patches its own code to attach a probe.
        .args(["-accel", "tcg", "-smp", "1", "-m", "2G"])
        .args(["-nodefaults", "-no-reboot"])
        .args(["-nic", "none", "-display", "none", "-serial", "stdio"])
        .args(["-append", &arguments, "-drive", &drive])
        .arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start QEMU")?;

    let console = String::from_utf8_lossy(&qemu.stdout).replace('\r', "");
    print!("{console}");
    match console.lines().rfind(|line| line.starts_with("guest ")) {
        Some("guest passed") => Ok(()),
        Some("guest failed") => bail!("a check failed"),
        _ => bail!(
            "it crashed, or did not finish in {TIME_LIMIT} (QEMU: {})",
            qemu.status
        ),
    }
}
