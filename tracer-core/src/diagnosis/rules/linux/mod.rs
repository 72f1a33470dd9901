//! The causes of a stuck pod on Linux, where what blocks is mostly a mount.

mod broken_mount;
mod busy_unexplained;
mod cgroup_busy;
mod csi_unavailable;
mod held;
mod hung_filesystem;
mod leaked_mount;
mod mount_explosion;
mod nested_mount;
mod not_attempted;
mod undeletable;
mod unkillable;

use super::{Rule, common, effect_in, some_of};

pub const RULES: &[Rule] = &[
    // What is there to be seen.
    held::judge,
    mount_explosion::judge,
    nested_mount::judge,
    hung_filesystem::judge,
    broken_mount::judge,
    undeletable::judge,
    unkillable::judge,
    common::prestop_hook::judge,
    common::runtime_unresponsive::judge,
    common::network_teardown::judge,
    csi_unavailable::judge,
    cgroup_busy::judge,
    common::finalizer::judge,
    common::slow::judge,
    leaked_mount::judge,
    // What is only so if none of those explains it.
    common::grace_period::judge,
    common::runtime_mismatch::judge,
    busy_unexplained::judge,
    not_attempted::judge,
    common::kubelet_stalled::judge,
];
