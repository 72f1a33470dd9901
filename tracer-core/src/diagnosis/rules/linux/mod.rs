//! The causes of a stuck pod on Linux, where what blocks is mostly a mount.

mod broken_mount;
mod busy_unexplained;
mod cgroup_busy;
mod covered_mount;
mod debugger;
mod frozen_filesystem;
mod held;
mod hung_filesystem;
mod leaked_mount;
mod mount_explosion;
mod nested_mount;
mod nfs_export;
mod node_disk;
mod not_attempted;
mod release;
mod second_mount;
mod spawner;
mod staged_volume;
pub mod stalled_disk;
mod undeletable;
mod unkillable;

use super::{Rule, blind_spots, common, is_volume_explained, obstacle, some_of};

pub const RULES: &[Rule] = &[
    // What present state shows.
    node_disk::judge,
    frozen_filesystem::judge,
    covered_mount::judge,
    held::judge,
    nfs_export::judge,
    mount_explosion::judge,
    hung_filesystem::judge,
    broken_mount::judge,
    nested_mount::judge,
    second_mount::judge,
    common::volume_state_lost::judge,
    undeletable::judge,
    debugger::judge,
    unkillable::judge,
    cgroup_busy::judge,
    leaked_mount::judge,
    staged_volume::judge,
    common::kubelet_stalled::judge,
    common::runtime_unresponsive::judge,
    common::api_unreachable::judge,
    common::pod_worker_busy::judge,
    common::prestop_hook::judge,
    common::network_teardown::judge,
    common::claim_unprepare::judge,
    common::csi_unavailable::judge,
    common::webhook_rejects::judge,
    common::slow::judge,
    // What a call or a log says, where none of those explains it.
    busy_unexplained::judge,
    common::csi_error::judge,
    common::logged_error::judge,
    // What is left.
    common::grace_period::judge,
    common::runtime_mismatch::judge,
    not_attempted::judge,
    common::unknown::judge,
    common::finalizer::judge,
];

/// For what belongs to no pod that is still known.
pub const NODE_RULES: &[Rule] = &[
    leaked_mount::judge,
    staged_volume::judge,
    common::api_unreachable::judge_node,
];
