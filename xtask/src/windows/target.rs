//! The linker and the standard library for Windows.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, Run};
use crate::paths;
use crate::setup::apt::{self, Package};
use crate::setup::{cached, rust_src};

pub const TARGET: &str = "x86_64-pc-windows-gnu";
pub const C_COMPILER: &str = "x86_64-w64-mingw32-gcc";
const MINGW: Package = Package::program("gcc-mingw-w64-x86-64-win32", C_COMPILER);

/// `cargo SUBCOMMAND` for [`TARGET`], with whatever it needs installed.
pub fn cargo(subcommand: &str) -> Result<Command> {
    apt::install(&[MINGW])?;
    let mut cargo = command::cargo();
    cargo
        .args([subcommand, "--target", TARGET])
        .current_dir(paths::workspace());
    if let Some(sysroot) = own_sysroot()? {
        // With `--target`, build scripts and macros do not get these flags.
        cargo.env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!("--sysroot={}", sysroot.display()),
        );
    }
    Ok(cargo)
}

/// `None` where the toolchain has the target, or rustup can add it.
fn own_sysroot() -> Result<Option<PathBuf>> {
    let rustc = |arguments: &[&str]| Command::new("rustc").args(arguments).read();
    if Path::new(&rustc(&["--print", "target-libdir", "--target", TARGET])?).exists() {
        return Ok(None);
    }
    let version = rustc(&["--version"])?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let name = format!("windows-sysroot-{version}");
    let mut rustup = Command::new("rustup");
    if !paths::cache()?.join(&name).exists()
        && rustup.args(["target", "add", TARGET]).read().is_ok()
    {
        return Ok(None);
    }
    cached(&name, |dir| build_sysroot(version, dir)).map(Some)
}

fn build_sysroot(version: &str, dir: &Path) -> Result<()> {
    let source = rust_src::library(version, |command| command)?;
    let build = dir.join("build");
    command::cargo()
        .args(["build", "--release", "--locked", "--target", TARGET])
        .args(["--features", "backtrace,panic-unwind", "--target-dir"])
        .arg(&build)
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            "-Zforce-unstable-if-unmarked\x1f-Awarnings",
        )
        .current_dir(source.join("sysroot"))
        .run()?;

    let libraries = dir.join("lib/rustlib").join(TARGET).join("lib");
    fs::create_dir_all(&libraries)?;
    for entry in fs::read_dir(build.join(TARGET).join("release/deps"))? {
        let entry = entry?;
        let path = entry.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "rlib" || extension == "rmeta")
        {
            fs::rename(path, libraries.join(entry.file_name()))?;
        }
    }
    // Every program is linked between these two.
    for object in ["rsbegin", "rsend"] {
        Command::new("rustc")
            .args(["--target", TARGET, "--emit=obj", "-O", "-Awarnings", "-o"])
            .arg(libraries.join(format!("{object}.o")))
            .arg(source.join(format!("rtstartup/{object}.rs")))
            .env("RUSTC_BOOTSTRAP", "1")
            .run()?;
    }
    Ok(fs::remove_dir_all(build)?)
}
