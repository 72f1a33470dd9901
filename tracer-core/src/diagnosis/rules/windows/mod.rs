//! The causes of a stuck pod on Windows. Nothing is mounted there: what blocks is a handle.

use std::collections::BTreeMap;

use crate::diagnosis::case::{Case, FileHolder};
use crate::diagnosis::history::calls::Failure;
use crate::diagnosis::thresholds::REACTION_TIME;
use crate::model::{Cause, Effect, Finding, Gate, NextStep, NodePath, Op};
use crate::node::layout::{Area, Layer, LayerKind, Place};
use crate::node::observation::Sharing;

mod delete_pending;
mod held;
mod not_attempted;
mod steps;
mod unexplained;
mod vhd_attached;

use super::{Rule, blind_spots, common};

pub const RULES: &[Rule] = &[
    vhd_attached::judge,
    delete_pending::judge,
    held::judge,
    common::volume_state_lost::judge,
    common::kubelet_stalled::judge,
    common::runtime_unresponsive::judge,
    common::api_unreachable::judge,
    common::pod_worker_busy::judge,
    common::prestop_hook::judge,
    common::network_teardown::judge,
    common::claim_unprepare::judge,
    common::webhook_rejects::judge,
    common::slow::judge,
    // What a call or a log says, where none of those explains it.
    unexplained::judge,
    common::csi_error::judge,
    common::logged_error::judge,
    // What is left.
    not_attempted::judge,
    common::grace_period::judge,
    common::runtime_mismatch::judge,
    common::unknown::judge,
    common::finalizer::judge,
];

/// For what belongs to no pod that is still known.
pub const NODE_RULES: &[Rule] = &[common::api_unreachable::judge_node];

/// A refused call: its kind, its path and its history.
type Refusal<'a> = (Op, &'a NodePath, &'a Failure);

fn refusals<'a>(case: &Case<'a>) -> impl Iterator<Item = Refusal<'a>> + use<'a> {
    let failures = case.pod.calls.failures.iter();
    failures.map(|((op, path), failure)| (*op, path, failure))
}

/// Whether having `held` open could be why the call was refused.
fn is_in_the_way(held: &NodePath, (op, path, _): &Refusal) -> bool {
    // Anything open under a directory keeps it from being renamed.
    held == *path || (*op == Op::Rename && held.is_within(path))
}

/// A finding about an obstacle in one of the pod's places. More of them block than on Linux.
fn obstacle(case: &Case, cause: Cause, place: &Place, summary: String, next: NextStep) -> Finding {
    let (is_leak, warning) = match place.area {
        Area::Layer(_) if is_containerds(place) => (true, Some(SNAPSHOT_STAYS)),
        Area::Layer(_) if !awaits_removal(case) => (true, Some(LAYER_STAYS)),
        Area::Logs => (case.directory().is_none(), None),
        _ => (false, None),
    };
    let effect = if is_leak {
        Effect::Leaks
    } else {
        Effect::Blocks
    };
    super::obstacle(case, cause, place, summary, next)
        .effect(effect)
        .warning(warning.map(str::to_owned))
}

const SNAPSHOT_STAYS: &str =
    "the pod can go, but containerd cannot remove this snapshot, and its disk space stays in use";
const LAYER_STAYS: &str = "Docker cannot remove this layer. kubelet 1.21 and earlier keep the pod \
    until it can; a later one lets the pod go";

/// Only kubelets up to 1.21 wait for a container's removal. The version is not known, so it shows
/// in a pod that stays with nothing else left to wait for.
fn awaits_removal(case: &Case) -> bool {
    case.gate == Some(Gate::ApiServer) && case.api.is_some() && case.has_waited(REACTION_TIME)
}

fn is_containerds(place: &Place) -> bool {
    Layer::of(&place.top).is_some_and(|layer| layer.kind == LayerKind::Containerd)
}

/// The blockers that `is_wanted` picks, area by area. Those that have let go count only where
/// they explain a refusal and nobody else is left.
fn blockers_by_area<'a>(
    case: &Case<'a>,
    is_wanted: impl Fn(&FileHolder) -> bool,
) -> Vec<Vec<FileHolder<'a>>> {
    let was_refused = |held: &FileHolder| {
        refusals(case).any(|refusal| {
            is_in_the_way(&held.file.path, &refusal)
                && held
                    .file
                    .closed
                    .is_none_or(|closed| closed >= refusal.2.last.start)
        })
    };
    let mut areas: BTreeMap<NodePath, Vec<FileHolder>> = BTreeMap::new();
    for held in case.file_holders() {
        if held.holder.blocking && is_wanted(&held) && (!held.holder.released || was_refused(&held))
        {
            areas.entry(held.place.top.clone()).or_default().push(held);
        }
    }
    for holders in areas.values_mut() {
        if holders.iter().any(|held| !held.holder.released) {
            holders.retain(|held| !held.holder.released);
        }
        holders.sort_by_key(|held| {
            let is_doubtful = held.file.sharing != Sharing::DeniesDelete;
            (
                !was_refused(held),
                is_doubtful,
                held.holder.pid,
                held.holder.handle,
            )
        });
    }
    areas.into_values().collect()
}
