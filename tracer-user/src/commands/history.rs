//! `history`: a pod's timeline and findings, after it has gone.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracer_report::history::{History, HistoryBuilder, Selection};
use tracer_report::recording::Reader;
use tracer_report::report::recordings_at;
use tracer_report::spool::Spool;
use tracing::warn;

use crate::cli::{HistoryArgs, NodeArgs};
use crate::daemon::client::Client;
use crate::exit::Exit;
use crate::output::Output;

pub async fn run(args: &HistoryArgs, node: &NodeArgs, out: &mut Output) -> Result<Exit> {
    let daemon = Client::find(node).await?;
    let history = read(args, daemon.as_ref()).await?;
    if let Some(pod) = &args.pod {
        ensure!(
            !history.is_empty(),
            "the history has no teardown of \"{pod}\" in that time; `podhold history` lists those that it has"
        );
    }
    out.history(&history)?;
    Ok(Exit::Clear)
}

pub async fn read(args: &HistoryArgs, daemon: Option<&Client>) -> Result<History> {
    let selection = Selection {
        pod: args.pod.clone(),
        since: args
            .since
            .and_then(|since| Timestamp::now().checked_sub(since).ok()),
    };
    // In the daemon's pod, nothing else on a disk can be written to.
    let spool = || Spool::new(Some(args.state_dir.clone()));
    if let Some(daemon) = daemon {
        let mut history = HistoryBuilder::new(selection.clone(), spool());
        match daemon
            .history(args.pod.as_deref(), args.since, &mut history)
            .await
        {
            Ok(()) => return Ok(history.finish()),
            Err(error) => daemon.give_up(&error),
        }
    }
    let mut history = HistoryBuilder::new(selection, spool());
    read_files(args, &mut history).with_context(|| {
        format!(
            "only a daemon keeps a history, and none is in {}",
            args.state_dir.display()
        )
    })?;
    Ok(history.finish())
}

fn read_files(args: &HistoryArgs, history: &mut HistoryBuilder) -> Result<()> {
    for file in recordings_at(&args.state_dir)? {
        let mut reader = Reader::open(&file)?;
        for record in reader.by_ref() {
            history.add(&record?)?;
        }
        reader.damage().iter().for_each(|damage| warn!("{damage}"));
    }
    Ok(())
}
