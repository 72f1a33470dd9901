//! `demo`: a real stuck teardown in a scratch tree, from the failed call to its timing.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::time::timeout;
use tracer_core::model::Cause;
use tracer_core::model::record::{Body, Record};

use crate::cli::NodeArgs;
use crate::exit::Exit;
use crate::output::{Format, Heading, Output, Verdicts};
use crate::platform::{self, Interrupts};
use crate::selfcheck::{Attempt, Holder, Stage};
use crate::session::{Session, Use};

const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(args: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let mut interrupts = Interrupts::listen()?;
    let stage = Stage::new()?;
    tokio::select! {
        () = interrupts.next() => {}
        result = play(&stage, args, out) => result?,
    }
    Ok(Exit::Clear)
}

async fn play(stage: &Stage, args: &NodeArgs, out: &mut Output) -> anyhow::Result<()> {
    let node = platform::LocalNode::locate(&NodeArgs {
        attach: args.attach,
        ..stage.node_args()
    })?;
    let mut session = match Session::on(node.clone(), Use::Live { calls: true }).await {
        // Without the right to trace, a Windows user can still scan their own processes.
        Err(error) if cfg!(windows) => {
            tracing::warn!("the demo goes without calls and timing: {error:#}");
            return play_untraced(stage, node, out).await;
        }
        session => session?,
    };
    let holder = stage.hold()?;
    session.scan().await;
    delete_pod(stage, out)?;
    let names_holder = |body: &Body| {
        matches!(body, Body::Finding(record) if record.finding.cause == Cause::Held
            && record.finding.call.is_some()
            && record.finding.holders.iter().any(|named| named.pid == Some(holder.pid())))
    };
    let mut records = records_until(&mut session, names_holder)
        .await
        .context("podhold did not trace the failed call and name its holder")?;
    if out.format() == Format::Text {
        records.retain(|record| matches!(record.body, Body::Call(_)));
    }
    out.records(&records)?;

    explain_and_free(stage, holder, &session, out)?;
    let mut records = records_until(&mut session, |body| matches!(body, Body::Teardown(_)))
        .await
        .context("podhold did not see the teardown end")?;
    if out.format() == Format::Text {
        records.retain(|record| !matches!(record.body, Body::Call(_)));
    }
    out.records(&records)?;
    session.close().await;
    Ok(())
}

async fn play_untraced(
    stage: &Stage,
    node: platform::LocalNode,
    out: &mut Output,
) -> anyhow::Result<()> {
    let holder = stage.hold()?;
    delete_pod(stage, out)?;
    out.narration("The removal of its volume fails.\n")?;
    let mut session = Session::on(node, Use::Once).await?;
    session.scan().await;
    let verdicts = session.engine.verdicts().pods;
    let mut holders = verdicts
        .iter()
        .flat_map(|pod| &pod.findings)
        .flat_map(|finding| &finding.holders);
    ensure!(
        holders.any(|named| named.pid == Some(holder.pid())),
        "podhold did not name the holder"
    );
    if out.format() == Format::Json {
        out.records(&session.engine.take_records())?;
    }
    explain_and_free(stage, holder, &session, out)?;
    session.engine.take_records();
    session.scan().await;
    out.records(&session.close().await)
}

fn delete_pod(stage: &Stage, out: &mut Output) -> anyhow::Result<()> {
    out.narration(Heading(&format!(
        "1. {}. The pod is deleted.",
        stage.description()
    )))?;
    ensure!(
        stage.tear_down()? == Attempt::Blocked,
        "the staged teardown was not blocked"
    );
    Ok(())
}

fn explain_and_free(
    stage: &Stage,
    holder: Holder,
    session: &Session,
    out: &mut Output,
) -> anyhow::Result<()> {
    out.narration(Heading("2. podhold why"))?;
    let mut report = session.engine.verdicts();
    // A scratch tree has no API server or runtime to miss.
    report.gaps.clear();
    out.narration(Verdicts(&report, platform::clock().wall))?;

    out.narration(Heading("3. The holder ends, and the teardown is retried."))?;
    drop(holder);
    ensure!(
        stage.tear_down()? == Attempt::Done,
        "the staged teardown stayed blocked after its holder had ended"
    );
    Ok(())
}

async fn records_until(
    session: &mut Session,
    is_last: impl Fn(&Body) -> bool,
) -> Option<Vec<Record>> {
    let collect = async {
        let mut records: Vec<Record> = Vec::new();
        while !records.iter().any(|record| is_last(&record.body)) {
            records.extend(session.next_records().await);
        }
        records
    };
    timeout(TIMEOUT, collect).await.ok()
}
