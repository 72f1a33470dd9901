//! `why`: the verdict on one pod, or on each that is being torn down.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};
use tracer_core::diagnosis::thresholds::SECOND_SCAN_AFTER;
use tracer_core::model::Gap;

use crate::cli::{Attach, NodeArgs, WhyArgs};
use crate::daemon::client::{self, Client, Unselected};
use crate::exit::Exit;
use crate::output::{Format, Output, Verdicts};
use crate::platform::{self, Interrupts};
use crate::session::{Session, Use};

/// Long enough to tell the rate at which files are being removed.
const REMOVAL_SAMPLE: Duration = Duration::from_millis(400);

pub async fn run(args: &WhyArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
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
    let mut node = node.clone();
    let usage = match deadline {
        Some(_) => Use::Wait,
        None => Use::Once,
    };
    // Attaching to some thirty functions would take longer than the sample that it is for.
    if usage == Use::Once && node.attach == Attach::Auto {
        node.attach = Attach::Tracepoint;
    }
    let mut session = Session::open(&node, usage).await?;
    platform::leave_working_directory();
    session.focus(args.pod.as_deref())?;
    let first_scan = Instant::now();
    session.scan().await;

    match deadline {
        Some(deadline) => await_retries(&mut session, deadline).await?,
        None if session.engine.may_be_removing() => sample_removals(&mut session).await,
        None => {}
    }
    if session.engine.is_unsettled() {
        session.follow_until(first_scan + SECOND_SCAN_AFTER).await;
        session.scan().await;
    }

    let report = session.engine.verdicts();
    out.result(&report, Verdicts(&report, platform::clock().wall))?;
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

/// An interrupt ends the wait, and the verdict is given all the same.
async fn await_retries(session: &mut Session, deadline: Instant) -> anyhow::Result<()> {
    let mut interrupts = Interrupts::listen()?;
    let retries = async {
        while !session.engine.has_seen_retries() {
            session.step().await;
            session.engine.take_records();
        }
    };
    tokio::select! {
        _ = timeout_at(deadline, retries) => {}
        () = interrupts.next() => {}
    }
    session.scan().await;
    Ok(())
}

async fn sample_removals(session: &mut Session) {
    match session.trace().await {
        Ok(()) => session.follow_until(Instant::now() + REMOVAL_SAMPLE).await,
        Err(error) => session.engine.note_gap(Gap::NoTracing(error.to_string())),
    }
    session.scan().await;
}
