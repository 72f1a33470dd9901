//! `snapshot`: saves every input of a verdict, for `why --from` and `holders --from`.

use anyhow::Context;
use serde_json::json;
use tokio::time::Instant;
use tracer_core::model::record::SCHEMA;
use tracer_core::model::text;
use tracer_diagnosis::Scope;

use crate::cli::{NodeArgs, SnapshotArgs};
use crate::exit::Exit;
use crate::output::Output;
use crate::session::Inquiry;
use crate::snapshot_file::Destination;

pub async fn run(args: &SnapshotArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let destination = Destination::check(&args.file)?;
    let deadline = args.wait.map(|wait| Instant::now() + wait);
    let mut inquiry = Inquiry::with_journal(node, deadline).await?;
    inquiry.session.engine.set_scope(Scope {
        pod: None,
        all_holders: true,
    });
    let mut engine = inquiry.conclude().await?;
    let json = engine
        .snapshot()
        .context("cannot save a snapshot of this node")?;
    let bytes = destination.save(|out| out.write_all(&json))?;
    if let Destination::File(_) = destination {
        let (file, pods) = (destination.name(), engine.pods_on_node());
        let summary = format!(
            "Saved a snapshot of {} in {file} ({} kB). `podhold why --from FILE` reads it anywhere.\n\
             It names the node's pods, processes and paths, so look through it before you publish it.\n",
            text::count(pods, "pod"),
            bytes.div_ceil(1000),
        );
        let result = json!({"schema": SCHEMA, "file": file, "bytes": bytes, "pods_on_node": pods});
        out.result(&result, summary)?;
    }
    Ok(Exit::Clear)
}
