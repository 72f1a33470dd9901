//! The optional sources: the API server and the container runtime. Each has a deadline,
//! and its failure is an observation like any other.

mod api;
mod cri;

use std::error::Error;

pub use api::{ApiServer, reason};
pub use cri::{Question, RUNTIME_DEADLINE, ask_runtime};

/// The layers above it only repeat that a request failed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| (*cause).source());
    causes.last().unwrap_or(error).to_string()
}
