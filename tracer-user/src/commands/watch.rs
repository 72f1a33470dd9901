//! `watch`: records as they happen.

use anyhow::anyhow;

use crate::cli::{NodeArgs, WatchArgs};
use crate::daemon::client::{Client, Lines, Unselected};
use crate::exit::Exit;
use crate::output::{Format, Output};
use crate::platform::{self, Interrupts};
use crate::session::{Session, Use};

pub async fn run(args: &WatchArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let mut interrupts = Interrupts::listen()?;
    let mut pod = args.pod.clone();
    // The daemon keeps only the calls that block.
    if !args.calls
        && let Some(daemon) = Client::find(node).await?
    {
        match subscribe(&daemon, &mut pod, out.format()).await {
            Ok(mut lines) => loop {
                tokio::select! {
                    biased;
                    () = interrupts.next() => return Ok(Exit::Clear),
                    lines = lines.next() => match lines {
                        Some(lines) => out.write(&lines)?,
                        None => break daemon.give_up(&anyhow!("it has stopped")),
                    },
                }
            },
            Err(error) if error.is::<Unselected>() => return Err(error),
            Err(error) => daemon.give_up(&error),
        }
    }
    let mut session = Session::open(node, Use::Live { calls: args.calls }).await?;
    platform::leave_working_directory();
    session.focus(pod.as_deref())?;
    loop {
        tokio::select! {
            biased;
            () = interrupts.next() => break,
            records = session.next_records() => out.records(&records)?,
        }
    }
    out.records(&session.close().await)?;
    Ok(Exit::Clear)
}

/// Replaces `pod` with its UID.
async fn subscribe(
    daemon: &Client,
    pod: &mut Option<String>,
    format: Format,
) -> anyhow::Result<Lines> {
    *pod = daemon.uid_of(pod.as_deref()).await?;
    daemon.follow(pod.as_deref(), format).await
}
