//! The causes of a stuck pod. Each is one rule in one file, with its message and its
//! next step beside it.

mod common;
mod linux;
mod windows;

pub use common::slow::MANY_FILES;

use crate::diagnosis::case::Case;
use crate::model::{Effect, Finding};
use crate::node::layout::Area;

/// A rule gets the findings of the rules before it.
type Rule = fn(&Case, &[Finding]) -> Vec<Finding>;

pub fn judge(case: &Case) -> Vec<Finding> {
    let mut findings = Vec::new();
    let rules = if case.is_windows() {
        windows::RULES
    } else {
        linux::RULES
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
