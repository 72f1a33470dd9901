//! Builds the probe objects, to the same bytes on every machine.

mod back_edges;
mod toolchain;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::toolchain::{TARGET, Toolchain};
use crate::command::Run;
use crate::paths;

const BINARY: &str = "podhold-probes";
/// Each file, with the features that it is built with.
const OBJECTS: [(&str, &str); 2] = [
    ("podhold.bpf.o", ""),
    ("podhold-direct.bpf.o", "direct-loads"),
];

/// Rebuilds the committed objects.
pub fn update() -> Result<()> {
    for (name, features) in OBJECTS {
        let object = build(&["--features", features])?;
        let committed = source_dir().join(name);
        // Writing the same bytes again would make cargo rebuild everything that embeds them.
        if fs::read(&committed).ok().as_ref() != Some(&object) {
            fs::write(&committed, &object)?;
        }
        eprintln!("{}: {} bytes", committed.display(), object.len());
    }
    Ok(())
}

/// Fails unless the committed objects are what their source builds.
pub fn check() -> Result<()> {
    for (name, features) in OBJECTS {
        let committed = source_dir().join(name);
        ensure!(
            Some(build(&["--locked", "--features", features])?) == fs::read(&committed).ok(),
            "{} differs from a rebuild: run `cargo xtask build-ebpf` and commit it",
            committed.display()
        );
        eprintln!("{name} matches its source");
    }
    Ok(())
}

/// The probes' own workspace.
pub(crate) fn source_dir() -> PathBuf {
    paths::workspace().join("tracer-ebpf/probes")
}

fn target_dir() -> PathBuf {
    paths::target().join("probes")
}

/// `cargo clippy` on the probes, for the BPF target.
pub(crate) fn clippy() -> Result<Command> {
    cargo(&Toolchain::install()?, "clippy")
}

/// `cargo SUBCOMMAND` on the probes.
fn cargo(toolchain: &Toolchain, subcommand: &str) -> Result<Command> {
    let mut flags = vec![
        // aya-ebpf wants an architecture. The probes use nothing that depends on it.
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        // BTF is made from the debug information.
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // The linker can still read these files, so a verifier log quotes their lines.
        format!("--remap-path-prefix={}=.", source_dir().display()),
    ];
    for registry in registry_dirs()? {
        flags.push(format!("--remap-path-prefix={}=crates", registry.display()));
    }
    let mut cargo = toolchain.cargo(subcommand, &flags);
    cargo
        .arg("--target-dir")
        .arg(target_dir())
        .current_dir(source_dir());
    Ok(cargo)
}

/// Where dependencies are unpacked. Building xtask itself has created these.
fn registry_dirs() -> Result<Vec<PathBuf>> {
    let parent = paths::cargo_home()?.join("registry/src");
    let entries =
        fs::read_dir(&parent).with_context(|| format!("cannot list {}", parent.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

fn build(cargo_args: &[&str]) -> Result<Vec<u8>> {
    let toolchain = Toolchain::install()?;
    cargo(&toolchain, "build")?
        .args(["--bin", BINARY])
        .args(cargo_args)
        .run()?;

    let stripped = target_dir().join("stripped.o");
    toolchain
        .objcopy()
        .arg("--strip-debug")
        .arg(target_dir().join(TARGET).join("release").join(BINARY))
        .arg(&stripped)
        .run()?;
    let object = fs::read(stripped)?;
    for local in [source_dir(), paths::cargo_home()?, paths::cache()?] {
        ensure!(
            !mentions(&object, &local),
            "the object holds the path {}, so no other machine could reproduce it",
            local.display()
        );
    }
    back_edges::check(&object)?;
    Ok(object)
}

fn mentions(object: &[u8], path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    object.windows(path.len()).any(|window| window == path)
}
