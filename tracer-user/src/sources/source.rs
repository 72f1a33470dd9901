//! What every source can do.

use std::time::Duration;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use futures_util::stream::BoxStream;
use tracer_core::node::observation::{Observation, Survey};
use tracer_diagnosis::Engine;

use crate::selfcheck::Check;

/// It runs as a task on the engine's thread, so whatever blocks goes in `spawn_blocking`.
pub type Answer = BoxFuture<'static, Vec<Observation>>;

/// Something that a scan asks, besides the kernel.
///
/// A scan has two rounds of questions, and a source takes part in those that it needs. It
/// must answer within `deadline`, if only with an observation that says why it could not.
/// A one-off command waits for the answer. A live session waits only briefly, takes a late
/// answer in its next scan, and does not ask that source again until then.
pub trait Source {
    /// The source's line in `doctor`.
    fn check(&self) -> LocalBoxFuture<'_, Check>;

    /// Called once, before the first scan, which waits for the stream's first batch. The
    /// others reach the engine as they come.
    fn subscribe(&mut self) -> Option<BoxStream<'static, Vec<Observation>>> {
        None
    }

    /// The first round, for what the survey leaves open.
    fn after_survey(&mut self, _survey: &Survey, _deadline: Duration) -> Option<Answer> {
        None
    }

    /// The second round. The engine has the survey, the first round's answers and its scope
    /// by now, so it knows what else it needs. It plans the inspection after these answers.
    fn before_inspection(&mut self, _engine: &Engine, _deadline: Duration) -> Option<Answer> {
        None
    }
}
