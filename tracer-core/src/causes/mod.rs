//! The causes of a stuck pod. Each is one rule in one file, with its message and its
//! next step beside it.

mod broken_mount;
mod busy_unexplained;
mod cgroup_busy;
mod csi_unavailable;
mod finalizer;
mod grace_period;
mod held;
mod hung_filesystem;
mod kubelet_stalled;
mod leaked_mount;
mod mount_explosion;
mod nested_mount;
mod network_teardown;
mod not_attempted;
mod prestop_hook;
mod runtime_mismatch;
mod runtime_unresponsive;
mod slow;
mod undeletable;
mod unkillable;
mod windows;

pub use prestop_hook::may_run_hook;
pub use slow::MANY_FILES;

use crate::case::Case;
use crate::finding::{Effect, Finding};
use crate::layout::Area;

/// A rule gets the findings of the rules before it.
type Rule = fn(&Case, &[Finding]) -> Vec<Finding>;

const RULES: &[Rule] = &[
    // What is there to be seen.
    held::judge,
    mount_explosion::judge,
    nested_mount::judge,
    hung_filesystem::judge,
    broken_mount::judge,
    undeletable::judge,
    unkillable::judge,
    prestop_hook::judge,
    runtime_unresponsive::judge,
    network_teardown::judge,
    csi_unavailable::judge,
    cgroup_busy::judge,
    finalizer::judge,
    slow::judge,
    leaked_mount::judge,
    // What is only so if none of those explains it.
    grace_period::judge,
    runtime_mismatch::judge,
    busy_unexplained::judge,
    not_attempted::judge,
    kubelet_stalled::judge,
];

pub fn judge(case: &Case) -> Vec<Finding> {
    let mut findings = Vec::new();
    let rules = if case.is_windows() {
        windows::RULES
    } else {
        RULES
    };
    for rule in rules {
        findings.extend(rule(case, &findings));
    }
    if !case.life.keeps_object() {
        return findings;
    }
    // A finished pod's object goes at once when it is deleted, whatever is left.
    let as_leak = |finding: Finding| match finding.effect {
        Effect::Blocks => finding.effect(Effect::Leaks),
        _ => finding,
    };
    findings.into_iter().map(as_leak).collect()
}

/// What an obstacle in this area does.
fn effect_in(area: &Area) -> Effect {
    if area.holds_up_deletion() {
        Effect::Blocks
    } else {
        Effect::Leaks
    }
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
