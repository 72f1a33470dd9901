//! The causes of a stuck pod. Each is one rule in one file, with its message, its next step and
//! its tests beside it.

mod common;
mod linux;
mod review;
mod windows;

pub use self::linux::stalled_disk::judge as stalled_disk;
use crate::diagnosis::case::Case;
use crate::model::{Cause, Effect, Finding, Gate, Name, NextStep};
use crate::node::layout::{Area, Place};
use crate::node::os::Os;
use crate::node::state::PodMount;

/// A rule gets the findings of the rules before it.
type Rule = fn(&Case, &[Finding]) -> Vec<Finding>;

pub fn judge(case: &Case) -> Vec<Finding> {
    let rules = match case.node.os {
        Os::Linux if case.uid.is_of_node() => linux::NODE_RULES,
        Os::Windows if case.uid.is_of_node() => windows::NODE_RULES,
        Os::Linux => linux::RULES,
        Os::Windows => windows::RULES,
    };
    let mut findings = Vec::new();
    for rule in rules {
        let found = rule(case, &findings);
        for finding in found
            .into_iter()
            .filter_map(|finding| review::place_among_gates(case, finding))
        {
            // A later rule may know more of the same thing.
            findings.retain(|earlier: &Finding| !earlier.is_same_as(&finding));
            findings.push(finding);
        }
    }
    review::quote_unexplained_error(case, &mut findings);
    let findings = review::withhold_unsafe_steps(case, findings).into_iter();
    findings
        .map(|finding| review::locate_step(case, finding))
        .collect()
}

/// What can be said of a pod while its findings have yet to be confirmed.
pub fn judge_without_findings(case: &Case) -> Vec<Finding> {
    let findings = common::unknown::in_doubt(case).into_iter();
    findings
        .map(|finding| review::locate_step(case, finding))
        .collect()
}

/// A finding about an obstacle in one of the pod's places, with the error that it caused.
fn obstacle(case: &Case, cause: Cause, place: &Place, summary: String, next: NextStep) -> Finding {
    let area = &place.area;
    let effect = if area.holds_up_deletion() {
        Effect::Blocks
    } else {
        Effect::Leaks
    };
    let finding = Finding::new(cause, gate_of(area), summary, next);
    Finding {
        phase: area.phase(),
        ..finding.effect(effect).quotes(case.quote_for(place))
    }
}

/// The gate at which an area is done away with.
fn gate_of(area: &Area) -> Gate {
    match area {
        Area::Volume(_) | Area::SubPath(_) | Area::VolumeState(_) | Area::BlockDevice(_) => {
            Gate::Volumes
        }
        Area::Rootfs(_) | Area::Layer(_) | Area::Bundle(_) => Gate::Tasks,
        Area::ImageVolume | Area::Shm | Area::Netns => Gate::Sandbox,
        Area::Cgroup => Gate::Cgroup,
        Area::GlobalMount(_) | Area::PodDir | Area::Logs => Gate::Cleanup,
    }
}

/// Whether an earlier finding says why the pod has not passed this gate.
fn is_explained_up_to(gate: Gate, earlier: &[Finding]) -> bool {
    earlier
        .iter()
        .any(|finding| finding.is_in_the_way() && finding.gate <= Some(gate))
}

/// Whether an earlier finding is about this volume, or about one of its subPaths.
fn is_volume_explained(case: &Case, volume: &Name, earlier: &[Finding]) -> bool {
    earlier
        .iter()
        .filter(|finding| finding.is_in_the_way())
        .any(|finding| {
            let place = finding.path.as_ref().and_then(|path| case.place(path));
            let is_covered = |own: &PodMount| {
                own.place.area.volume_name() == Some(volume) && finding.covers(&own.mount.point)
            };
            finding.cause == Cause::NodeDisk
                || case.own_mounts().any(is_covered)
                || place.is_some_and(|place| place.area.volume_name() == Some(volume))
        })
}

/// What podhold could not look at, where a holder may be.
fn blind_spots(case: &Case) -> impl Iterator<Item = String> {
    let gaps = case
        .node
        .inspection
        .gaps
        .iter()
        .filter(|gap| gap.may_hide_holders());
    gaps.map(|gap| format!("not checked: {gap}"))
}

/// `a, b and 3 more`.
fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 3;
    let mut items = items.into_iter();
    let shown: Vec<String> = items
        .by_ref()
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
