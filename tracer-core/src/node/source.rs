//! What an operating system's source gives the engine.

use std::time::Duration;

use crate::model::record::AttachMode;
use crate::node::observation::{Inspection, Observation, Plan, Survey};

/// Reads present state. Its calls block, but each has a deadline, and what it
/// could not read becomes a gap of the inspection.
pub trait Scanner: Send {
    fn survey(&mut self) -> Survey;

    /// Goes on from the last survey.
    fn inspect(&mut self, plan: &Plan) -> Inspection;
}

/// Hears events from the moment that it is made, until it is dropped.
pub trait Tracer: Send {
    fn attach_mode(&self) -> AttachMode;

    /// How long after it happened an event may still be on its way.
    fn lag(&self) -> Duration {
        Duration::ZERO
    }

    /// Appends a bounded batch of events, waiting up to `timeout` for the first.
    fn poll(&mut self, timeout: Duration, events: &mut Vec<Observation>);

    /// Stops hearing, and appends whatever is still queued or held back.
    fn finish(&mut self, events: &mut Vec<Observation>);
}
