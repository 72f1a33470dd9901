//! The pinned compiler, linker and `core` library that build the probes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::command::{self, Run};
use crate::setup::apt::{self, Package};
use crate::setup::{cached, rust_src};

pub const TARGET: &str = "bpfel-unknown-none";
const RUST_VERSION: &str = "1.95.0";
const LINKER_VERSION: &str = "0.13.0";

/// bpf-linker reads rustc's bitcode, so its LLVM must be the major version that rustc has.
const LLVM_PREFIX: &str = "/usr/lib/llvm-22";
const LLVM_FEATURE: &str = "llvm-22";
const LLVM_TOOLS: Package = Package::file("llvm-22", &["/usr/lib/llvm-22/bin/llvm-objcopy"]);
const LLVM_LIBRARIES: &[Package] = &[
    Package::file("llvm-22-dev", &["/usr/lib/llvm-22/lib/libLLVM.so"]),
    Package::file("libpolly-22-dev", &["/usr/lib/llvm-22/lib/libPolly.a"]),
    Package::file("libzstd-dev", &["/usr/include/zstd.h"]),
    Package::file("zlib1g-dev", &["/usr/include/zlib.h"]),
];

/// Everything needed to compile for [`TARGET`].
pub struct Toolchain {
    compiler: Compiler,
    sysroot: PathBuf,
    linker: PathBuf,
}

impl Toolchain {
    /// Finds the toolchain, and installs the parts that are missing.
    pub fn install() -> Result<Self> {
        let compiler = Compiler::install()?;
        apt::install(&[LLVM_TOOLS])?;
        let linker = cached(&format!("bpf-linker-{LINKER_VERSION}"), |dir| {
            build_linker(compiler, dir)
        })?;
        let sysroot = cached(&format!("bpf-sysroot-{RUST_VERSION}"), |dir| {
            build_sysroot(compiler, dir)
        })?;
        Ok(Self {
            compiler,
            sysroot,
            linker: linker.join("bin/bpf-linker"),
        })
    }

    /// `cargo SUBCOMMAND` for the BPF target, with `flags` added for rustc.
    pub fn cargo(&self, subcommand: &str, flags: &[String]) -> Command {
        let own = [
            format!("--sysroot={}", self.sysroot.display()),
            format!("-Clinker={}", self.linker.display()),
        ];
        self.compiler
            .cargo_for_bpf(subcommand, &[&own, flags].concat())
    }

    pub fn objcopy(&self) -> Command {
        Command::new(Path::new(LLVM_PREFIX).join("bin/llvm-objcopy"))
    }
}

/// Where rustc [`RUST_VERSION`] is.
#[derive(Clone, Copy)]
enum Compiler {
    Default,
    Rustup,
}

impl Compiler {
    fn install() -> Result<Self> {
        let version = Command::new("rustc").arg("--version").read()?;
        if version.split(' ').nth(1) == Some(RUST_VERSION) {
            return Ok(Self::Default);
        }
        let mut installed = Command::new("rustup");
        if installed
            .args(["run", RUST_VERSION, "cargo", "clippy", "--version"])
            .read()
            .is_err()
        {
            Command::new("rustup")
                .args(["toolchain", "install", RUST_VERSION, "--no-self-update"])
                .args(["--profile", "minimal", "--component", "clippy"])
                .run()
                .with_context(|| format!("the probes need Rust {RUST_VERSION}, not {version}"))?;
        }
        Ok(Self::Rustup)
    }

    fn select(self, mut command: Command) -> Command {
        if matches!(self, Self::Rustup) {
            command.env("RUSTUP_TOOLCHAIN", RUST_VERSION);
        }
        command
    }

    fn cargo_for_bpf(self, subcommand: &str, flags: &[String]) -> Command {
        let mut cargo = self.select(command::cargo());
        // The caller's profile settings would change the object.
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("CARGO_PROFILE_") {
                cargo.env_remove(name);
            }
        }
        cargo
            .args([subcommand, "--release", "--target", TARGET])
            .env("CARGO_INCREMENTAL", "0")
            // `core` and aya-ebpf use unstable features.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo
    }
}

fn build_linker(compiler: Compiler, dir: &Path) -> Result<()> {
    apt::install(LLVM_LIBRARIES)?;
    let path = format!("{LLVM_PREFIX}/bin:{}", env::var("PATH")?);
    compiler
        .select(command::cargo())
        .args([
            "install",
            "bpf-linker",
            "--locked",
            "--version",
            LINKER_VERSION,
        ])
        .args([
            "--no-default-features",
            "--features",
            LLVM_FEATURE,
            "--root",
        ])
        .arg(dir)
        .env("LLVM_PREFIX", LLVM_PREFIX)
        .env("PATH", path)
        .env_remove("CARGO_TARGET_DIR")
        .run()
}

/// Compiles `core`, which Rust doesn't ship for BPF. Unlike `-Zbuild-std` this is done once for
/// all checkouts, and the symbol hashes don't depend on where the source is.
fn build_sysroot(compiler: Compiler, dir: &Path) -> Result<()> {
    let source = rust_src::library(RUST_VERSION, |command| compiler.select(command))?;
    let build = dir.join("build");
    let flags = [
        "-Zforce-unstable-if-unmarked".to_owned(),
        "-Awarnings".to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Ccodegen-units=1".to_owned(),
        "-Cembed-bitcode=yes".to_owned(),
        format!(
            "--remap-path-prefix={}=library",
            source.canonicalize()?.display()
        ),
    ];
    compiler
        .cargo_for_bpf("build", &flags)
        .args(["--locked", "--package", "compiler_builtins"])
        .args([
            "--features",
            "compiler_builtins/rustc-dep-of-std",
            "--target-dir",
        ])
        .arg(&build)
        .current_dir(source)
        .run()?;

    let libraries = dir.join("lib/rustlib").join(TARGET).join("lib");
    fs::create_dir_all(&libraries)?;
    for entry in fs::read_dir(build.join(TARGET).join("release/deps"))? {
        let entry = entry?;
        if entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "rlib")
        {
            fs::rename(entry.path(), libraries.join(entry.file_name()))?;
        }
    }
    Ok(fs::remove_dir_all(build)?)
}
