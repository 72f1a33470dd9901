//! `cargo xtask lint`.

use anyhow::Result;

use crate::command::{Run, cargo};
use crate::{imports, paths, probes, windows};

const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

pub fn run() -> Result<()> {
    imports::check(&[])?;
    for workspace in [paths::workspace(), probes::source_dir()] {
        cargo()
            .args(["fmt", "--all", "--check"])
            .current_dir(workspace)
            .run()?;
    }
    cargo()
        .args(["clippy", "--locked", "--workspace", "--all-targets"])
        .args(DENY_WARNINGS)
        .current_dir(paths::workspace())
        .run()?;
    windows::clippy()?.args(DENY_WARNINGS).run()?;
    probes::clippy()?.arg("--locked").args(DENY_WARNINGS).run()
}
