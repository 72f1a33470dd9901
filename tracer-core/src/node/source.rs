//! What an operating system's source gives the engine.

use std::sync::Arc;
use std::time::Duration;

use crate::model::Moment;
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

    /// `None` if it can neither leave system calls alone nor tell when the node changes.
    fn control(&self) -> Option<Arc<dyn TraceControl>> {
        None
    }

    /// Appends a bounded batch of events, waiting up to `timeout` for the first.
    fn poll(&mut self, timeout: Duration, events: &mut Vec<Observation>);

    /// Stops hearing, and appends whatever is still queued or held back.
    fn finish(&mut self, events: &mut Vec<Observation>);
}

/// The part of a tracer that other threads use.
pub trait TraceControl: Send + Sync {
    /// Says whether system calls should be traced. A tracer also begins by itself, at the first
    /// sign of a teardown, and then goes on until the caller has had time to hear of that.
    fn want_calls(&self, is_wanted: bool);

    /// Since when they have been traced without a break. `None` while they are not.
    fn traced_since(&self) -> Option<Moment>;

    /// For how long they have been traced in all.
    fn traced_time(&self) -> Duration;

    /// Whether a mount or a pod's directory has come or gone since the last call.
    fn take_change(&self) -> bool;
}
