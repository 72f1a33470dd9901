//! Says why a Kubernetes pod will not go away, and times every teardown.

mod cli;
mod commands;
mod daemon;
mod exit;
mod export;
mod output;
mod platform;
mod selfcheck;
mod session;
mod snapshot_file;
mod sources;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tracer_core::model::text;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::cli::{Cli, Command};
use crate::exit::Exit;

fn main() -> ExitCode {
    let cli = Cli::parse();
    platform::tune_allocator();
    ExitCode::from(match cli.command {
        Command::Why(_) | Command::Holders(_) | Command::Snapshot(_) | Command::Bundle(_) => {
            platform::in_worker(|| status_of(cli))
        }
        _ => status_of(cli),
    })
}

fn status_of(cli: Cli) -> u8 {
    log_to_stderr(if cli.verbose {
        cli.log_level.max(LevelFilter::DEBUG)
    } else {
        cli.log_level
    });
    let exit = run(cli).unwrap_or_else(|error| {
        if output::is_reader_gone(&error) {
            return Exit::Clear;
        }
        let message = format!("{error:#}");
        let message = tracer_core::model::mask_credentials(&message);
        let lines: Vec<_> = message.lines().map(text::printable).collect();
        let _ = writeln!(io::stderr(), "podhold: {}", lines.join("\n"));
        Exit::Failed
    });
    exit as u8
}

/// The libraries say in many lines what a verdict says in one, so only `trace` shows them.
fn log_to_stderr(level: LevelFilter) {
    let libraries = match level {
        LevelFilter::TRACE => LevelFilter::DEBUG,
        _ => LevelFilter::OFF,
    };
    let own = Targets::new().with_targets([("podhold", level), ("tracer_", level)]);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        .finish()
        .with(own.with_default(libraries))
        .init();
}

fn run(cli: Cli) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let exit = runtime.block_on(commands::run(cli));
    // A scan that is under way is of no use to anybody now.
    runtime.shutdown_background();
    exit
}
