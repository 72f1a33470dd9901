//! Why no one pod answers to the name that the operator gave.

use tracer_core::model::{Gap, SelectError};
use tracer_diagnosis::Engine;

#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    #[error(transparent)]
    Unselected(SelectError),
    #[error("no verdict is possible, because podhold could not read {0}")]
    Unreadable(Gap),
}

impl NoAnswer {
    /// A pod that was not found may well exist, if the node could not be read.
    pub fn explain(error: SelectError, engine: &Engine) -> Self {
        match (
            &error,
            engine.gaps().into_iter().find(Gap::prevents_verdict),
        ) {
            (SelectError::Unknown(_), Some(gap)) => Self::Unreadable(gap),
            _ => Self::Unselected(error),
        }
    }
}
