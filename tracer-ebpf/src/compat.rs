//! The names that release 0.1.0 had.

use std::path::Path;

use tracer_core::model::NodePath;
use tracer_core::node::observation::Container;

use crate::host::discovery::LinuxHost;

#[deprecated(since = "0.2.0", note = "renamed to `LinuxHost`")]
pub type Node = LinuxHost;

impl LinuxHost {
    #[deprecated(since = "0.2.0", note = "renamed to `canonical_path`")]
    pub fn spell(&self, path: &Path) -> NodePath {
        self.canonical_path(path)
    }

    #[deprecated(since = "0.2.0", note = "renamed to `canonicalize`")]
    pub fn respell(&self, container: &mut Container) {
        self.canonicalize(container);
    }
}
