//! Boots one guest and reads its verdict off the serial console.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

const TIME_LIMIT: &str = "30m";

#[derive(Clone, Copy)]
pub struct Machine {
    pub package: &'static str,
    pub program: &'static str,
    options: &'static [&'static str],
    console: &'static str,
}

pub const PC: Machine = Machine {
    package: "qemu-system-x86",
    program: "qemu-system-x86_64",
    // Room for more CPUs, as a cloud's machines have. This is the most without KVM.
    options: &["-smp", "1,maxcpus=255"],
    console: "ttyS0",
};

/// Its clock goes on by a nanosecond with each instruction, and skips ahead when it is idle.
pub const COUNTING_PC: Machine = Machine {
    options: &["-icount", "shift=0,sleep=off"],
    ..PC
};

pub const ARM64: Machine = Machine {
    package: "qemu-system-arm",
    program: "qemu-system-aarch64",
    options: &["-machine", "virt", "-cpu", "cortex-a72"],
    console: "ttyAMA0",
};

/// Runs the guest to its end, and then prints its console in one piece.
pub fn boot(
    machine: Machine,
    kernel: &Path,
    initramfs: &Path,
    disk: &Path,
    variables: &str,
) -> Result<()> {
    // The kernel hands init what it doesn't know as environment variables.
    let ci = env::var("CI").unwrap_or_default();
    let arguments = format!(
        "console={} quiet loglevel=3 panic=-1 mitigations=off CI={ci} {variables}",
        machine.console
    );
    let drive = format!("file={},format=raw,if=virtio,snapshot=on", disk.display());
    let qemu = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, machine.program])
        .args(machine.options)
        // Emulation works everywhere, also inside another virtual machine. With two
        // emulated CPUs, Linux 5.10 has locked up.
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
