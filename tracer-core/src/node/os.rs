//! The operating system of the node, which need not be the one that podhold runs on.

use crate::model::NodePath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Os {
    Linux,
    Windows,
}

impl Os {
    /// It is chosen once, by how kubelet's root is written.
    pub fn of(kubelet_root: &NodePath) -> Self {
        if kubelet_root.is_windows() {
            Self::Windows
        } else {
            Self::Linux
        }
    }
}
