//! The parts of an inspection that run beside it, under a deadline.

use std::time::Duration;

use tracer_core::model::Gap;

use crate::host::deadline::Job;

/// For each read of other processes' memory. They run side by side.
pub const MEMORY_DEADLINE: Duration = Duration::from_millis(700);

/// A job's result, or nothing and a gap that says what is missing.
pub fn collect<T: Default>(job: Option<Job<T>>, what: &'static str, gaps: &mut Vec<Gap>) -> T {
    job.map_or_else(T::default, |job| {
        job.wait().unwrap_or_else(|missed| {
            gaps.push(Gap::Unread {
                what,
                reason: missed.to_string(),
            });
            T::default()
        })
    })
}
