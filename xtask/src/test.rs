//! `cargo xtask test`.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::build::Programs;
use crate::command::{Run, cargo};
use crate::lab::Tools;
use crate::setup::apt::{self, Package};
use crate::{deploy, guest, paths, root, windows};

const CLUSTER_TESTS: &str = "cluster";
/// Cluster tests mostly wait for kubelet, so more of them fit than there are cores.
const CLUSTER_TEST_THREADS: &str = "6";

/// Runs every suite, also after one has failed.
pub fn run(filter: Option<&str>) -> Result<()> {
    Tools::install()?;
    install_checkers();
    deploy::install_tools()?;
    let programs = Programs::build()?;

    let mut local = cargo_test_as_root(&programs)?;
    local.args(["--lib", "--bins"]);
    for name in programs
        .integration_test_names()
        .filter(|name| *name != CLUSTER_TESTS)
    {
        local.args(["--test", name]);
    }
    let mut documentation = cargo_test();
    documentation.arg("--doc");
    let mut cluster = cargo_test_as_root(&programs)?;
    cluster.args([
        "--test",
        CLUSTER_TESTS,
        "--",
        "--test-threads",
        CLUSTER_TEST_THREADS,
    ]);

    let mut results = vec![
        ("documentation", documentation.args(filter).run()),
        ("unit and scratch-tree", local.args(filter).run()),
        ("cluster", cluster.args(filter).run()),
        ("Windows", windows::test(filter)),
    ];
    if filter.is_none() {
        results.push(("guest", guest::run(None, None)));
    }

    for (suite, result) in &results {
        match result {
            Ok(()) => eprintln!("{suite} tests: ok"),
            Err(error) => eprintln!("{suite} tests: FAILED: {error:#}"),
        }
    }
    ensure!(
        results.iter().all(|(_, result)| result.is_ok()),
        "some tests failed"
    );
    Ok(())
}

/// The browser and the JSON Schema validator. The tests that lack one say so.
fn install_checkers() {
    const VALIDATOR: &[&str] = &["/usr/lib/python3/dist-packages/jsonschema"];
    let packages = [
        Package::program("chromium", "chromium"),
        Package::file("python3-jsonschema", VALIDATOR),
    ];
    if let Err(error) = apt::install(&packages) {
        eprintln!("warning: {error:#}");
    }
}

fn cargo_test() -> Command {
    let mut command = cargo();
    command
        .args(["test", "--workspace", "--no-fail-fast"])
        .current_dir(paths::workspace());
    command
}

/// Cargo stays the user's, and only the test programs run as root.
fn cargo_test_as_root(programs: &Programs) -> Result<Command> {
    let mut runner = root::prefix()?;
    runner.push(format!(
        "PODHOLD_TEST_BINARY={}",
        programs.binary("podhold")?.display()
    ));
    let mut command = cargo_test();
    // A JSON list of strings is also a TOML one.
    let setting = format!(
        "target.'cfg(unix)'.runner={}",
        serde_json::to_string(&runner)?
    );
    command.args(["--config", &setting]);
    Ok(command)
}
