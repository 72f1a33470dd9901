//! The operating system of the node, which need not be the one that podhold runs on.

use super::observation::is_windows_system_process;
use crate::model::{Name, NodePath};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Os {
    Linux,
    Windows,
}

impl Os {
    /// How a container is asked to stop, and how it is ended when its grace period is over.
    pub fn stop_signals(self) -> (&'static str, &'static str) {
        match self {
            Self::Linux => ("SIGTERM", "SIGKILL"),
            Self::Windows => ("the shutdown request", "termination"),
        }
    }

    /// Whether a process of this name is the system's own, also inside a container.
    pub fn is_system_program(self, comm: &Name) -> bool {
        self == Self::Windows && is_windows_system_process(comm)
    }

    /// It is chosen once, by how kubelet's root is written.
    pub fn of(kubelet_root: &NodePath) -> Self {
        if kubelet_root.is_windows() {
            Self::Windows
        } else {
            Self::Linux
        }
    }
}
