//! The causes that are the same on every operating system.

pub mod finalizer;
pub mod grace_period;
pub mod kubelet_stalled;
pub mod network_teardown;
pub mod prestop_hook;
pub mod runtime_mismatch;
pub mod runtime_unresponsive;
pub mod slow;

use super::some_of;
