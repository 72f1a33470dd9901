//! Whether the daemon does its job, as the probes ask.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::session::Pulse;

/// The tracer comes back ten times a second and the engine once, even on a starved node.
const STALLED: Duration = Duration::from_secs(10);
/// Each step of a scan has a deadline, and together they are shorter.
const LONGEST_SCAN: Duration = Duration::from_secs(90);
/// After this, a restart is worth what it loses.
const DEAD: Duration = Duration::from_secs(300);

pub struct Health(Mutex<Signs>);

struct Signs {
    tracer: Option<Pulse>,
    engine_seen: Instant,
    scan_age: Duration,
    is_node_unreadable: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("the probes are not attached")]
    NoTracer,
    #[error("the tracer has stopped reading the kernel's events")]
    TracerStalled,
    #[error("the engine has stalled")]
    EngineStalled,
    #[error("the node cannot be read; `podhold why` says what fails")]
    NodeUnreadable,
}

impl Health {
    pub fn new() -> Self {
        Self(Mutex::new(Signs {
            tracer: None,
            engine_seen: Instant::now(),
            scan_age: Duration::ZERO,
            is_node_unreadable: false,
        }))
    }

    fn signs(&self) -> MutexGuard<'_, Signs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_tracer(&self, tracer: Option<Pulse>) {
        self.signs().tracer = tracer;
    }

    pub fn note_engine(&self, scan_age: Duration, is_node_unreadable: bool) {
        let mut signs = self.signs();
        (signs.engine_seen, signs.scan_age) = (Instant::now(), scan_age);
        signs.is_node_unreadable = is_node_unreadable;
    }

    /// Whether calls can be traced, whether or not they are at this moment.
    pub fn can_trace(&self) -> Result<(), Trouble> {
        match &self.signs().tracer {
            None => Err(Trouble::NoTracer),
            Some(tracer) if tracer.silence() > STALLED => Err(Trouble::TracerStalled),
            Some(_) => Ok(()),
        }
    }

    pub fn readiness(&self) -> Result<(), Trouble> {
        self.can_trace()?;
        match &*self.signs() {
            signs if signs.engine_seen.elapsed() > STALLED || signs.scan_age > LONGEST_SCAN => {
                Err(Trouble::EngineStalled)
            }
            signs if signs.is_node_unreadable => Err(Trouble::NodeUnreadable),
            _ => Ok(()),
        }
    }

    /// A restart does not help on a stalled disk, and the daemon could not come up there.
    pub fn liveness(&self) -> Result<(), Trouble> {
        let signs = self.signs();
        let is_tracer_dead = signs.tracer.as_ref().is_some_and(|it| it.silence() > DEAD);
        if signs.engine_seen.elapsed().max(signs.scan_age) > DEAD {
            Err(Trouble::EngineStalled)
        } else if is_tracer_dead && !signs.is_node_unreadable {
            Err(Trouble::TracerStalled)
        } else {
            Ok(())
        }
    }
}
