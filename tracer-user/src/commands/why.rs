//! `why`: the verdict on one pod, or on each that is being torn down.

use std::path::Path;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tracer_core::model::{Report, Verdict};
use tracer_diagnosis::thresholds::SECOND_SCAN_AFTER;

use crate::cli::{NodeArgs, WhyArgs};
use crate::daemon::client::{self, Client, Unselected};
use crate::exit::Exit;
use crate::output::{Format, Output, Verdicts};
use crate::platform::Interrupts;
use crate::session::Inquiry;
use crate::snapshot_file;

pub async fn run(args: &WhyArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    if let Some(file) = &args.from {
        return replay(file, args.pod.clone(), out);
    }
    if args.follow {
        return super::follow::run(args.pod.as_deref(), node, out).await;
    }
    let deadline = args.wait.map(|wait| Instant::now() + wait);
    if let Some(daemon) = Client::find(node).await? {
        match ask(&daemon, args, deadline, out.format()).await {
            Ok(verdict) => {
                out.write(&verdict.output)?;
                return Exit::of_verdict(verdict.is_blocked, verdict.is_inconclusive);
            }
            Err(error) if error.is::<Unselected>() => return Err(error),
            Err(error) => daemon.give_up(&error),
        }
    }
    let mut inquiry = Inquiry::open(node, deadline).await?;
    inquiry.session.focus(args.pod.as_deref())?;
    let engine = inquiry.conclude().await?;
    answer(&engine.verdicts(), engine.now(), out)
}

fn replay(file: &Path, pod: Option<String>, out: &mut Output) -> anyhow::Result<Exit> {
    let (report, now) = snapshot_file::replay(
        file,
        move |engine| Ok((engine.scope_of(pod.as_deref())?, ())),
        |engine, ()| (engine.verdicts(), engine.now()),
    )?;
    answer(&report, now, out)
}

fn answer(report: &Report<Verdict>, now: Timestamp, out: &mut Output) -> anyhow::Result<Exit> {
    out.result(report, Verdicts(report, now))?;
    Exit::of_verdict(report.is_blocked(), report.is_inconclusive())
}

/// The daemon traces all the time, so to wait is to ask again.
async fn ask(
    daemon: &Client,
    args: &WhyArgs,
    deadline: Option<Instant>,
    format: Format,
) -> anyhow::Result<client::Verdict> {
    let Some(deadline) = deadline else {
        return daemon.why(args.pod.as_deref(), format).await;
    };
    let mut interrupts = Interrupts::listen()?;
    // Its name may pass to a successor meanwhile.
    let uid = daemon.uid_of(args.pod.as_deref()).await?;
    loop {
        let verdict = daemon.why(uid.as_deref(), format).await?;
        if verdict.is_settled || Instant::now() >= deadline {
            return Ok(verdict);
        }
        tokio::select! {
            () = sleep_until(deadline.min(Instant::now() + SECOND_SCAN_AFTER)) => {}
            () = interrupts.next() => return Ok(verdict),
        }
    }
}
