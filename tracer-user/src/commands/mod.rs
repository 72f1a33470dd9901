//! One file for each command.

mod bundle;
mod compare;
mod daemon;
mod demo;
mod doctor;
mod export;
mod follow;
mod generate;
mod history;
mod holders;
mod logs;
mod pages;
mod record;
mod replay;
mod report;
mod snapshot;
mod watch;
mod why;

use crate::cli::{Cli, Command};
use crate::exit::Exit;
use crate::output::Output;
use crate::selfcheck;

pub async fn run(cli: Cli) -> anyhow::Result<Exit> {
    let (node, out) = (&cli.node, &mut Output::stdout(cli.output));
    match cli.command {
        Command::Why(args) => why::run(&args, node, out).await,
        Command::Holders(args) => holders::run(&args, node, out).await,
        Command::Snapshot(args) => snapshot::run(&args, node, out).await,
        Command::History(args) => history::run(&args, node, out).await,
        Command::Bundle(args) => bundle::run(&args, node, out).await,
        Command::Logs(args) => logs::run(&args, out),
        Command::Watch(args) => watch::run(&args, node, cli.output).await,
        Command::Daemon(args) => daemon::run(&args, node).await,
        Command::Record(args) => record::run(&args, node, out).await,
        Command::Report(args) => report::run(&args, out),
        Command::Compare(args) => compare::run(&args, out),
        Command::Export(args) => export::run(&args, out).await,
        Command::Replay(args) => replay::run(&args, node, out),
        Command::Doctor(args) => doctor::run(&args, node, out).await,
        Command::Demo => demo::run(node, out).await,
        Command::Generate { kind } => generate::run(kind),
        Command::DemoRole(role) => selfcheck::play(role),
        #[cfg(windows)]
        Command::ScanHandles => Ok(crate::platform::serve_scan().map(|()| Exit::Clear)?),
    }
}
