//! 8.3 names, resolved by the file system.

use tracer_core::model::NodePath;

use crate::live::sys::file;
use crate::paths::{LongNames, SeenNames};

/// From `pods` to the directory that has a pod's volumes. Below that may be a dead share.
const MAX_DEPTH_BELOW: usize = 3;

pub struct NamesOnDisk {
    watched: Vec<NodePath>,
    /// For what has been removed by the time that its event arrives.
    pub seen: SeenNames,
}

impl NamesOnDisk {
    pub(super) fn new(watched: Vec<NodePath>) -> Self {
        Self {
            watched,
            seen: SeenNames::default(),
        }
    }
}

impl LongNames for NamesOnDisk {
    fn long_name(&mut self, directory: &NodePath, short: &str) -> Option<String> {
        let is_near = |watched: &NodePath| {
            watched.is_within(directory)
                || directory
                    .below(watched)
                    .is_some_and(|rest| rest.depth() <= MAX_DEPTH_BELOW)
        };
        let is_safe =
            self.watched.iter().any(is_near) && !short.contains(['*', '?', '<', '>', '"']);
        let on_disk = is_safe.then(|| file::long_name(&directory.join(short)));
        on_disk
            .flatten()
            .or_else(|| self.seen.long_name(directory, short))
    }
}
