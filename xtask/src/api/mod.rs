//! `cargo xtask api`: programs written against a release still compile.
//!
//! Each release stores, in `tests/api`, a program that uses every public item of its libraries by
//! its path and with its types. The compiler is then the judge, so an alias or a forwarding
//! function passes and a changed type does not. The program builds no struct and matches no enum
//! whole, so a new field or variant passes too.

mod program;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use self::syntax::Paths;
use crate::command::{Run, cargo};
use crate::cross::WINDOWS;
use crate::paths;

const ON_LINUX: &[&str] = &["tracer_core", "tracer_ebpf", "tracer_etw"];
const ON_WINDOWS: &[&str] = &["tracer_core", "tracer_etw"];
const CHECK: [&str; 3] = ["--locked", "--package=podhold-api", "--features=releases"];

pub fn check() -> Result<()> {
    const BROKEN: &str = "a public item of a release has gone or changed: keep it in `compat`";
    let mut linux = cargo();
    linux.arg("check").current_dir(paths::workspace());
    linux.args(CHECK).run().context(BROKEN)?;
    WINDOWS.cargo("check")?.args(CHECK).run().context(BROKEN)
}

/// Writes the programs for the release whose sources are in `checkout`.
pub fn store(checkout: &Path) -> Result<()> {
    let mut doc = cargo();
    doc.arg("doc");
    let linux = document(doc, ON_LINUX, checkout, &paths::target())?;
    let for_windows = paths::target().join(WINDOWS.triple);
    let windows = document(WINDOWS.cargo("doc")?, ON_WINDOWS, checkout, &for_windows)?;

    let version = linux[0]["crate_version"].as_str().context("no version")?;
    let dir = paths::workspace().join("tests/api").join(version);
    let (linux, windows) = (statements(&linux)?, statements(&windows)?);
    fs::create_dir_all(&dir)?;
    write(dir.join("portable.rs"), linux.intersection(&windows))?;
    write(dir.join("linux.rs"), linux.difference(&windows))?;
    write(dir.join("windows.rs"), windows.difference(&linux))?;
    eprintln!("Add {version} to tests/api/src/lib.rs.");
    Ok(())
}

/// rustdoc's JSON for each library.
fn document(
    mut doc: Command,
    libraries: &[&str],
    checkout: &Path,
    target: &Path,
) -> Result<Vec<Value>> {
    let packages = libraries
        .iter()
        .map(|name| format!("--package={}", name.replace('_', "-")));
    let mut flags = vec!["-Zunstable-options", "--output-format=json"];
    // A cross build may name a sysroot, which rustdoc needs too.
    let settings = BTreeMap::from_iter(doc.get_envs());
    let rustflags = settings.get(std::ffi::OsStr::new("CARGO_ENCODED_RUSTFLAGS"));
    let rustflags = rustflags.and_then(|flags| Some((*flags)?.to_str()?.to_owned()));
    flags.extend(rustflags.as_deref().filter(|flags| !flags.is_empty()));
    doc.args(["--no-deps", "--all-features"])
        .args(packages)
        .env("CARGO_ENCODED_RUSTDOCFLAGS", flags.join("\x1f"))
        .env("RUSTC_BOOTSTRAP", libraries.join(","))
        .env("CARGO_TARGET_DIR", paths::target())
        .current_dir(checkout)
        .run()?;
    let read = |name| -> Result<Value> {
        let file = target.join(format!("doc/{name}.json"));
        let text = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        Ok(serde_json::from_slice(&text)?)
    };
    libraries.iter().map(read).collect()
}

fn statements(libraries: &[Value]) -> Result<BTreeSet<String>> {
    let paths = Paths::of(libraries);
    let mut statements = BTreeSet::new();
    for library in libraries {
        statements.extend(program::statements(library, &paths)?);
    }
    Ok(statements)
}

fn write<'a>(file: PathBuf, statements: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut text = "// Written by `cargo xtask api --store`. Never edit it.\n".to_owned();
    for statement in statements {
        text += &format!("const _: () = {{ {statement} }};\n");
    }
    Ok(fs::write(file, text)?)
}
