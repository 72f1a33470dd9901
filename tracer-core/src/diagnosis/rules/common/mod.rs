//! The causes that are the same on every operating system.

pub mod api_unreachable;
pub mod claim_unprepare;
pub mod csi_error;
pub mod csi_unavailable;
pub mod finalizer;
pub mod grace_period;
pub mod kubelet_stalled;
pub mod logged_error;
pub mod network_teardown;
pub mod pod_worker_busy;
pub mod prestop_hook;
pub mod runtime_mismatch;
pub mod runtime_unresponsive;
pub mod slow;
pub mod unknown;
pub mod volume_state_lost;
pub mod webhook_rejects;

use super::{is_explained_up_to, is_volume_explained, obstacle, some_of};
