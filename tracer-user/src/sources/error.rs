//! Errors of the libraries that the sources use, in a few words.

use std::error::Error;
use std::time::Duration;

/// The layers above the root cause only repeat that a request failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| (*cause).source());
    causes.last().unwrap_or(error).to_string()
}

pub fn no_answer(deadline: Duration) -> String {
    format!("no answer in {:.1}s", deadline.as_secs_f32())
}
