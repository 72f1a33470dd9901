//! `watch`: records as they happen.

use anyhow::anyhow;

use crate::cli::{NodeArgs, WatchArgs};
use crate::daemon::client::{Client, Lines, Unselected};
use crate::exit::Exit;
use crate::output::{Format, QueuedOutput};
use crate::platform::{self, Interrupts};
use crate::session::{Session, Use};

pub async fn run(args: &WatchArgs, node: &NodeArgs, format: Format) -> anyhow::Result<Exit> {
    let mut interrupts = Interrupts::listen()?;
    let mut out = QueuedOutput::stdout(format);
    let mut pod = args.pod.clone();
    // The daemon keeps only the calls that block.
    if !args.calls
        && let Some(daemon) = Client::find(node).await?
    {
        match subscribe(&daemon, &mut pod, format).await {
            Ok(lines) => tokio::select! {
                biased;
                () = interrupts.next() => return out.finish(|_| Ok(())).await.map(|()| Exit::Clear),
                relayed = relay(lines, &mut out) => {
                    relayed?;
                    daemon.give_up(&anyhow!("it has stopped"));
                }
            },
            Err(error) if error.is::<Unselected>() => return Err(error),
            Err(error) => daemon.give_up(&error),
        }
    }
    let mut session = Session::open(node, Use::Live { calls: args.calls }).await?;
    platform::leave_working_directory();
    session.focus(pod.as_deref())?;
    tokio::select! {
        biased;
        () = interrupts.next() => {}
        failed = follow(&mut session, &mut out) => failed?,
    }
    let records = session.close().await;
    out.finish(move |out| out.records(&records)).await?;
    Ok(Exit::Clear)
}

async fn relay(mut lines: Lines, out: &mut QueuedOutput) -> anyhow::Result<()> {
    while let Some(lines) = lines.next().await {
        out.write(move |out| out.write(&lines)).await?;
    }
    Ok(())
}

/// It ends only with an error. Cancelling it loses nothing.
async fn follow(session: &mut Session, out: &mut QueuedOutput) -> anyhow::Result<()> {
    loop {
        let records = session.next_records().await;
        out.write(move |out| out.records(&records)).await?;
    }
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
