//! `cargo xtask`: the one entry point for development tasks.

use anyhow::Result;
use clap::Parser;
use xtask::probes;

/// Development tasks for podhold. Each installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed probe object with the pinned toolchain
    BuildEbpf {
        /// Write nothing, and fail if the committed object differs from a rebuild
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::BuildEbpf { check: false } => probes::update(),
        Task::BuildEbpf { check: true } => probes::check(),
    }
}
