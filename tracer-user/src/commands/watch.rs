//! `watch`: records as they happen.

use super::Exit;
use crate::cli::{NodeArgs, WatchArgs};
use crate::output::Output;
use crate::platform::{self, Interrupts};
use crate::session::{Session, Use};

pub async fn run(args: &WatchArgs, node: &NodeArgs, out: &mut Output) -> anyhow::Result<Exit> {
    let mut interrupts = Interrupts::listen()?;
    let mut session = Session::open(node, Use::Live { calls: args.calls }).await?;
    platform::leave_working_directory();
    session.focus(args.pod.as_deref())?;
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
