//! Asking for the long form of an 8.3 name.

use tracer_core::model::NodePath;

/// Gives the long name of a short one in a directory.
pub trait LongNames: Send {
    fn long_name(&mut self, directory: &NodePath, short: &str) -> Option<String>;
}
