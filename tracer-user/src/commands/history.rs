//! `history`: a pod's timeline and findings, after it has gone.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracer_core::model::record::Record;
use tracer_report::history::{History, Selection};
use tracer_report::recording::Reader;
use tracer_report::report::recordings_at;
use tracing::warn;

use crate::cli::{HistoryArgs, NodeArgs};
use crate::daemon::client::Client;
use crate::exit::Exit;
use crate::output::Output;

pub async fn run(args: &HistoryArgs, node: &NodeArgs, out: &mut Output) -> Result<Exit> {
    let history = read(args, node).await?;
    if let Some(pod) = &args.pod {
        ensure!(
            !history.pods.is_empty(),
            "the history has no teardown of \"{pod}\" in that time; `podhold history` lists those that it has"
        );
    }
    out.result(&history, &history)?;
    Ok(Exit::Clear)
}

pub async fn read(args: &HistoryArgs, node: &NodeArgs) -> Result<History> {
    let selection = Selection {
        pod: args.pod.clone(),
        since: args
            .since
            .and_then(|since| Timestamp::now().checked_sub(since).ok()),
    };
    if let Some(daemon) = Client::find(node).await? {
        match daemon.history(args.pod.as_deref(), args.since).await {
            Ok(records) => return Ok(History::new(records, &selection)),
            Err(error) => daemon.give_up(&error),
        }
    }
    let records = read_files(args, &selection).with_context(|| {
        format!(
            "only a daemon keeps a history, and none is in {}",
            args.state_dir.display()
        )
    })?;
    Ok(History::new(records, &selection))
}

fn read_files(args: &HistoryArgs, selection: &Selection) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for file in recordings_at(&args.state_dir)? {
        let mut reader = Reader::open(&file)?;
        for record in reader.by_ref() {
            records.extend(Some(record?).filter(|record| selection.takes(record)));
        }
        reader.damage().iter().for_each(|damage| warn!("{damage}"));
    }
    Ok(records)
}
