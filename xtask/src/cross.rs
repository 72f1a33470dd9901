//! The linker and the standard library for another system.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, Run};
use crate::paths;
use crate::setup::apt::{self, Package};
use crate::setup::{cached, rust_src};

/// A target other than this machine's.
#[derive(Clone, Copy)]
pub struct Target {
    pub triple: &'static str,
    pub c_compiler: &'static str,
    packages: &'static [Package],
    rustflags: &'static [&'static str],
}

pub const WINDOWS: Target = Target {
    triple: "x86_64-pc-windows-gnu",
    c_compiler: "x86_64-w64-mingw32-gcc",
    packages: &[Package::program(
        "gcc-mingw-w64-x86-64-win32",
        "x86_64-w64-mingw32-gcc",
    )],
    rustflags: &[],
};

pub const ARM64: Target = Target {
    triple: "aarch64-unknown-linux-gnu",
    c_compiler: "aarch64-linux-gnu-gcc",
    packages: &[
        Package::program("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
        Package::file(
            "libc6-dev-arm64-cross",
            &["/usr/aarch64-linux-gnu/lib/libc.a"],
        ),
    ],
    rustflags: &[
        "-Clinker=aarch64-linux-gnu-gcc",
        "-Ctarget-feature=+crt-static",
    ],
};

impl Target {
    /// `cargo SUBCOMMAND` for it, with whatever it needs installed.
    pub fn cargo(self, subcommand: &str) -> Result<Command> {
        apt::install(self.packages)?;
        let mut cargo = command::cargo();
        cargo
            .args([subcommand, "--target", self.triple])
            .current_dir(paths::workspace());
        let sysroot = own_sysroot(self)?.map(|dir| format!("--sysroot={}", dir.display()));
        let flags = [self.rustflags, sysroot.as_deref().as_slice()].concat();
        // With `--target`, build scripts and macros do not get these flags.
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        Ok(cargo)
    }
}

/// `None` where the toolchain has the target, or rustup can add it.
fn own_sysroot(target: Target) -> Result<Option<PathBuf>> {
    let rustc = |arguments: &[&str]| Command::new("rustc").args(arguments).read();
    if Path::new(&rustc(&[
        "--print",
        "target-libdir",
        "--target",
        target.triple,
    ])?)
    .exists()
    {
        return Ok(None);
    }
    let version = rustc(&["--version"])?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let name = format!("sysroot-{}-{version}", target.triple);
    let mut rustup = Command::new("rustup");
    if !paths::cache()?.join(&name).exists()
        && rustup.args(["target", "add", target.triple]).read().is_ok()
    {
        return Ok(None);
    }
    cached(&name, |dir| build_sysroot(target, version, dir)).map(Some)
}

fn build_sysroot(target: Target, version: &str, dir: &Path) -> Result<()> {
    let source = rust_src::library(version, |command| command)?;
    let build = dir.join("build");
    command::cargo()
        .args(["build", "--release", "--locked", "--target", target.triple])
        .args(["--features", "backtrace,panic-unwind", "--target-dir"])
        .arg(&build)
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!(
                "-Zforce-unstable-if-unmarked\x1f-Awarnings\x1f-Clinker={}",
                target.c_compiler
            ),
        )
        .current_dir(source.join("sysroot"))
        .run()?;

    let libraries = dir.join("lib/rustlib").join(target.triple).join("lib");
    fs::create_dir_all(&libraries)?;
    for entry in fs::read_dir(build.join(target.triple).join("release/deps"))? {
        let entry = entry?;
        let path = entry.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "rlib" || extension == "rmeta")
        {
            fs::rename(path, libraries.join(entry.file_name()))?;
        }
    }
    // On Windows every program is linked between these two.
    let is_windows = target.triple == WINDOWS.triple;
    for object in ["rsbegin", "rsend"].iter().filter(|_| is_windows) {
        Command::new("rustc")
            .args([
                "--target",
                target.triple,
                "--emit=obj",
                "-O",
                "-Awarnings",
                "-o",
            ])
            .arg(libraries.join(format!("{object}.o")))
            .arg(source.join(format!("rtstartup/{object}.rs")))
            .env("RUSTC_BOOTSTRAP", "1")
            .run()?;
    }
    Ok(fs::remove_dir_all(build)?)
}
