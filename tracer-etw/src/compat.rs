//! The names that release 0.1.0 had.

use tracer_core::model::NodePath;

use crate::paths::{Aliases, LongNames};
use crate::trace::Scope;

#[deprecated(since = "0.2.0", note = "renamed to `paths`")]
pub mod spelling {
    pub use crate::paths::{Aliases, LongNames, SeenNames, parse};
}

impl Aliases {
    #[deprecated(since = "0.2.0", note = "renamed to `canonical_path`")]
    pub fn spell(&self, text: &str, names: &mut dyn LongNames) -> NodePath {
        self.canonical_path(text, names)
    }
}

impl Scope {
    #[deprecated(since = "0.2.0", note = "renamed to `canonical_path`")]
    pub fn spell(&mut self, text: &str) -> NodePath {
        self.canonical_path(text)
    }
}

#[cfg(windows)]
pub mod live_names {
    use std::path::Path;

    use tracer_core::model::NodePath;

    use crate::live::host::WindowsHost;

    #[deprecated(since = "0.2.0", note = "renamed to `WindowsHost`")]
    pub type Node = WindowsHost;

    impl WindowsHost {
        #[deprecated(since = "0.2.0", note = "renamed to `canonical_path`")]
        pub fn spell(&self, path: &Path) -> NodePath {
            self.canonical_path(path)
        }
    }
}
