//! Errors of the libraries that the sources use, in a few words.

use std::error::Error;
use std::time::Duration;

use tracer_core::model::text;

const LONGEST_ERROR: usize = 1000;

/// A server's or a library's own words, which may quote a secret and have any length.
pub fn quote(said: &str) -> String {
    text::excerpt(said, LONGEST_ERROR)
}

/// The layers above the root cause only repeat that a request failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| (*cause).source());
    quote(&causes.last().unwrap_or(error).to_string())
}

pub fn no_answer(deadline: Duration) -> String {
    format!("no answer in {:.1}s", deadline.as_secs_f32())
}
