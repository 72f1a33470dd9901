//! A container was asked to stop and has not, and its grace period still runs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::some_of;
use crate::diagnosis::case::{Case, Life, container_of};
use crate::model::{
    Basis, Cause, ContainerId, Debounce, Effect, Finding, Moment, Nanoseconds, NextStep, Phase,
    text,
};
use crate::node::observation::{Kubelet, Process};

/// How long after the grace period kubelet and the runtime get to act on it.
pub const LENIENCE: Duration = Duration::from_secs(10);

/// When the grace period ends, if the API server says.
pub fn deadline(case: &Case) -> Option<Moment> {
    let deletion = case.api?.deletion?;
    // The timestamp is rounded down, while a request that was seen is exact.
    let rounded = case.node.survey.clock.moment_of(deletion.deadline);
    let exact = case
        .pod
        .timeline
        .requested()
        .map(|requested| requested + deletion.grace);
    Some(exact.map_or(rounded, |exact| {
        exact.clamp(rounded, rounded + Duration::from_secs(1))
    }))
}

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let is_otherwise_explained = |finding: &Finding| {
        matches!(
            finding.cause,
            Cause::PrestopHook | Cause::RuntimeUnresponsive
        )
    };
    if earlier.iter().any(is_otherwise_explained) || case.node.survey.kubelet == Kubelet::Down {
        return Vec::new();
    }
    // A container's first process is the one that gets the signal.
    let mut firsts: BTreeMap<Option<&ContainerId>, &Process> = BTreeMap::new();
    for worker in &case.workers {
        let first = firsts.entry(container_of(worker)).or_insert(worker);
        if (worker.started, worker.actor.pid) < (first.started, first.actor.pid) {
            *first = worker;
        }
    }
    let awaited = case.pod.timeline.awaited();
    let is_deleted = deadline(case).is_some();
    let lingering: Vec<&Process> = firsts
        .into_values()
        .filter(|first| !first.is_dying && (is_deleted || awaited.contains_key(&first.actor.pid)))
        .collect();
    Vec::from_iter(finding(case, &lingering))
}

fn finding(case: &Case, lingering: &[&Process]) -> Option<Finding> {
    let first = lingering.first()?;
    let signalled = case.pod.timeline.awaited().get(&first.actor.pid).copied();
    let grace = case.containers.iter().find_map(|listed| listed.grace);
    // A restarted runtime signals again, and the period begins anew.
    let by_signal = signalled.zip(grace).map(|(at, grace)| at + grace);
    let end = deadline(case).or(by_signal);
    if end
        .max(by_signal)
        .is_some_and(|latest| case.now().since(latest) > LENIENCE)
    {
        return None;
    }

    let left = end.map(|end| end.since(case.now()));
    let (stop, kill) = match case.is_windows() {
        true => ("the shutdown request", "termination"),
        false => ("SIGTERM", "SIGKILL"),
    };
    let summary = format!(
        "{} {} {stop}; {}",
        some_of(
            lingering
                .iter()
                .map(|process| case.container_label(container_of(process)))
        ),
        match (lingering.len(), first.handles_sigterm) {
            (1, true) => "is still running after",
            (1, false) => "ignores",
            _ => "are still running after",
        },
        match left {
            Some(left) => format!("{} of the grace period left", text::age(left)),
            None => format!("{kill} follows when the grace period ends"),
        },
    );
    let describe = |process: &&Process| match process.handles_sigterm {
        _ if case.is_windows() => format!("{} has not exited", process.actor),
        true => format!(
            "{} has a handler for it, and may be shutting down",
            process.actor
        ),
        false => format!(
            "{} has no handler for it, and will not stop by itself",
            process.actor
        ),
    };
    let fix = NextStep::new(
        if case.is_windows() {
            "wait for that, or end it now"
        } else {
            "wait for the SIGKILL, or send it now"
        },
        case.kill(first.actor.pid),
    );
    let mut finding = Finding::new(Cause::GracePeriod, Phase::Containers, summary, fix)
        .effect(Effect::Delays)
        .debounce(Debounce::Idle)
        .basis(if signalled.is_some() {
            Basis::Observed
        } else {
            Basis::Inferred
        })
        .evidence(lingering.iter().map(describe))
        .evidence((case.life == Life::Stopping).then(|| {
            "without the API server, a restart looks the same as a deletion so far".to_owned()
        }));
    finding.grace_left = left.map(Nanoseconds);
    Some(finding)
}
