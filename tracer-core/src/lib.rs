//! podhold's model of pods and their teardown.

#![forbid(unsafe_code)]

mod compat;
pub mod diagnosis;
mod engine;
pub mod model;
pub mod node;
pub mod stats;
#[cfg(test)]
mod tests;
pub mod wording;

pub use self::compat::*;
pub use self::diagnosis::Mode;
pub use self::engine::{
    Checkpoint, Engine, Scope, Settings, Snapshot, SnapshotError, UnderWay, Urgency, Wanted,
};
