//! The scans that lead to one verdict, as `why` and `snapshot` both make them.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracer_core::model::Gap;
use tracer_diagnosis::Engine;

use super::{Session, Use};
use crate::cli::NodeArgs;
use crate::platform::{self, Interrupts};

/// Long enough to tell the rate at which files are being removed.
const REMOVAL_SAMPLE: Duration = Duration::from_millis(400);

/// Once it is open, the engine knows the pods and can be given its scope.
pub struct Inquiry {
    pub session: Session,
    /// Until when to trace for kubelet's retries, if at all.
    deadline: Option<Instant>,
}

impl Inquiry {
    pub async fn open(node: &NodeArgs, deadline: Option<Instant>) -> anyhow::Result<Self> {
        let usage = if deadline.is_some() {
            Use::Wait
        } else {
            Use::Once
        };
        Self::start(node, usage, deadline).await
    }

    pub async fn with_journal(node: &NodeArgs, deadline: Option<Instant>) -> anyhow::Result<Self> {
        let waits = deadline.is_some();
        Self::start(node, Use::Snapshot { waits }, deadline).await
    }

    async fn start(node: &NodeArgs, usage: Use, deadline: Option<Instant>) -> anyhow::Result<Self> {
        let node = match deadline {
            Some(_) => node.clone(),
            None => node.preferring_tracepoints(),
        };
        let session = Session::open(&node, usage).await?;
        platform::leave_working_directory();
        Ok(Self { session, deadline })
    }

    /// Scans until the findings are settled.
    pub async fn conclude(self) -> anyhow::Result<Engine> {
        let Self {
            mut session,
            deadline,
        } = self;
        let first_scan = Instant::now();
        session.scan().await;
        match deadline {
            Some(deadline) => await_retries(&mut session, deadline).await?,
            None if session.engine.may_be_removing() => sample_removals(&mut session).await,
            None => {}
        }
        session.settle(first_scan).await;
        Ok(session.engine)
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
