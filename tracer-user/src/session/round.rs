//! One of a scan's two rounds of questions to the sources.

use std::panic::resume_unwind;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tracer_core::node::observation::Observation;
use tracer_diagnosis::Engine;

use crate::cli::RequestTimeout;
use crate::sources::{Answer, Source};

/// How long a scan waits for an answer that it can do without.
const BRIEF_WAIT: Duration = Duration::from_millis(50);

/// Who is waiting for the scan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// An operator, who needs every answer, and soon.
    Interactive,
    /// Nobody. The scan goes on with a source's last answer, and a busy source gets more
    /// time before it is blamed.
    Background,
}

/// A source's time to answer when nobody is waiting.
const BACKGROUND_DEADLINE: Duration = Duration::from_secs(5);

pub struct Round {
    /// A source's time to answer when an operator is waiting.
    deadline: Duration,
    timeout: RequestTimeout,
    /// One for each source, in their order.
    slots: Vec<Slot>,
}

#[derive(Default)]
struct Slot {
    /// It may outlast the scan that asked.
    pending: Option<JoinHandle<Reply>>,
    wait_until: Option<Instant>,
    /// So that a silent source costs a command its deadline only once.
    missed_last_deadline: bool,
}

struct Reply {
    observations: Vec<Observation>,
    missed_deadline: bool,
}

impl Slot {
    fn deliver(&mut self, reply: Reply, engine: &mut Engine) {
        self.pending = None;
        self.missed_last_deadline = reply.missed_deadline;
        for observation in reply.observations {
            engine.observe(observation);
        }
    }
}

impl Round {
    /// A runtime that takes longer than this is itself worth reporting.
    pub fn first(timeout: RequestTimeout) -> Self {
        Self {
            deadline: Duration::from_millis(1500),
            timeout,
            slots: Vec::new(),
        }
    }

    /// Without the logs a verdict can miss the cause, so they get time on a starved node.
    pub fn second(timeout: RequestTimeout) -> Self {
        Self {
            deadline: Duration::from_secs(4),
            timeout,
            slots: Vec::new(),
        }
    }

    /// Gives the engine the answers that came after their scan had gone on.
    pub fn deliver_late_answers(&mut self, engine: &mut Engine) {
        for slot in &mut self.slots {
            let pending = slot.pending.as_mut();
            if let Some(reply) = pending.and_then(|task| joined(task).now_or_never()) {
                slot.deliver(reply, engine);
            }
        }
    }

    /// Asks each source that has given its last answer.
    pub fn ask(
        &mut self,
        sources: &mut [Box<dyn Source>],
        pace: Pace,
        ask: impl Fn(&mut dyn Source, Duration) -> Option<Answer>,
    ) {
        let asked = Instant::now();
        let deadline = self.timeout.extend(match pace {
            Pace::Interactive => self.deadline,
            Pace::Background => BACKGROUND_DEADLINE,
        });
        self.slots.resize_with(sources.len(), Slot::default);
        for (slot, source) in self.slots.iter_mut().zip(sources) {
            if slot.pending.is_none() {
                slot.pending = ask(source.as_mut(), deadline).map(|answer| {
                    tokio::spawn(answer.map(move |observations| Reply {
                        observations,
                        missed_deadline: asked.elapsed() >= deadline,
                    }))
                });
            }
            let is_awaited = pace == Pace::Interactive && !slot.missed_last_deadline;
            // A source keeps its own deadline, but on a starved node it may start late.
            slot.wait_until = Some(asked + if is_awaited { deadline * 4 } else { BRIEF_WAIT });
        }
    }

    /// Gives the engine the answers that come in time. Cancelling it loses nothing.
    pub async fn collect(&mut self, engine: &mut Engine) {
        for slot in &mut self.slots {
            if let Some((task, until)) = slot.pending.as_mut().zip(slot.wait_until)
                && let Ok(reply) = timeout_at(until, joined(task)).await
            {
                slot.deliver(reply, engine);
            }
        }
    }
}

/// These tasks are never aborted, so they fail only by a panic.
pub async fn joined<T>(task: &mut JoinHandle<T>) -> T {
    task.await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
