//! Which paths are traced.

use tracer_core::model::NodePath;
use tracer_core::node::layout::{Layer, Roots};

use crate::paths::{Aliases, LongNames};

/// The paths whose calls are wanted, and how to make them canonical.
pub struct Scope {
    pub aliases: Aliases,
    pub names: Box<dyn LongNames>,
    /// With none, every path is wanted. Layers always are.
    pub directories: Option<Vec<NodePath>>,
}

impl Scope {
    /// The directories in which kubelet keeps pods' paths.
    pub fn directories_of(roots: &Roots) -> Vec<NodePath> {
        vec![roots.pods(), roots.pod_logs.clone(), roots.container_logs()]
    }

    pub fn canonical_path(&mut self, text: &str) -> NodePath {
        self.aliases.canonical_path(text, &mut *self.names)
    }

    pub(super) fn wants(&self, path: &NodePath) -> bool {
        self.directories.as_ref().is_none_or(|directories| {
            directories
                .iter()
                .any(|directory| path.is_within(directory))
                || Layer::of(path).is_some()
        })
    }

    pub(super) fn wanted(&mut self, text: &str) -> Option<NodePath> {
        Some(self.canonical_path(text)).filter(|path| self.wants(path))
    }
}
