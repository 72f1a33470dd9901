//! kubelet is down, or does nothing although nothing on the node is in its way.

use std::time::Duration;

use super::grace_period::{self, LENIENCE};
use super::some_of;
use crate::diagnosis::case::{Case, signal};
use crate::diagnosis::history::timeline::Sign;
use crate::model::{
    Cause, Debounce, Effect, Errno, FailedCall, Finding, NextStep, Op, Phase, text,
};
use crate::node::observation::{ApiPod, Kubelet, RunState};

/// A loop on a missing directory has gone on for this long, and this often.
const LOOP: (Duration, u32) = (Duration::from_secs(2), 3);

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    if !case.life.is_ending() {
        return Vec::new();
    }
    let is_explained = earlier
        .iter()
        .any(|finding| finding.effect != Effect::Leaks);
    let finding = down(case)
        .or_else(|| looping(case))
        .or_else(|| idle(case).filter(|_| !is_explained));
    Vec::from_iter(finding)
}

fn stalled(case: &Case, summary: &str, fix: NextStep) -> Finding {
    Finding::new(
        Cause::KubeletStalled,
        case.phase().unwrap_or(Phase::PodDir),
        summary.to_owned(),
        fix,
    )
    .about("kubelet")
}

fn restart(case: &Case) -> NextStep {
    NextStep::new(
        "restart kubelet, which leaves running containers alone",
        case.restart_kubelet(),
    )
}

/// Whether the object waits for kubelet's last word, which sets the grace period to zero.
fn is_awaited(case: &Case) -> bool {
    let is_unconfirmed = |pod: &ApiPod| {
        pod.deletion
            .is_some_and(|deletion| !deletion.grace.is_zero() || pod.finalizers.is_empty())
    };
    case.api.is_some_and(is_unconfirmed)
}

fn down(case: &Case) -> Option<Finding> {
    if case.is_finished() && !is_awaited(case) {
        return None;
    }
    if let Some(kubelet) = case
        .kubelet()
        .filter(|kubelet| kubelet.state == RunState::Stopped)
    {
        let fix = NextStep::new("let it continue", signal("kill -CONT", kubelet.actor.pid));
        return Some(
            stalled(case, "kubelet is stopped", fix)
                .evidence([format!("{} is in state T", kubelet.actor)]),
        );
    }
    let root = &case.node.registry.roots.kubelet;
    (case.node.survey.kubelet == Kubelet::Down).then(|| {
        stalled(
            case,
            "kubelet is not running",
            NextStep::new("start it", case.restart_kubelet()),
        )
        .evidence([format!("no process serves {root}")])
    })
}

fn looping(case: &Case) -> Option<Finding> {
    let run = case.pod.calls.missing_volumes.as_ref()?;
    if !run.goes_on(case.now()) || run.span.duration() < LOOP.0 || run.count < LOOP.1 {
        return None;
    }
    let call = FailedCall {
        op: Op::Open,
        error: Some(Errno::NO_ENTRY),
        attempts: run.count,
        next_attempt_in: None,
    };
    let finding = stalled(
        case,
        "kubelet only keeps opening the pod's volumes directory, which is gone",
        restart(case),
    )
    .at(&run.place.top.join("volumes"))
    .traced(Some(call))
    .evidence([format!("called by {}", run.caller)]);
    Some(finding)
}

fn idle(case: &Case) -> Option<Finding> {
    let timeline = &case.pod.timeline;
    let quiet_since = match grace_period::deadline(case) {
        Some(deadline) => timeline
            .progress
            .map_or(deadline, |progress| progress.max(deadline)),
        // Without the API server, only a teardown that was seen to begin can be overdue.
        None if timeline.sign != Sign::None && case.is_idle() && case.has_volumes() => {
            timeline.progress?
        }
        None => return None,
    };
    let quiet = case.now().since(quiet_since);
    let awaits_retry = !case.pod.calls.failures.is_empty();
    let has_nothing_to_do = case.is_finished() && !is_awaited(case);
    if quiet < LENIENCE || awaits_retry || has_nothing_to_do {
        return None;
    }
    let overdue = format!(
        "nothing has moved for {} past the grace period",
        text::age(quiet)
    );
    let finding = if case.never_started() {
        never_started(case)
    } else {
        let (summary, left) = match case.phase() {
            None | Some(Phase::PodDir) => ("the node is finished, but kubelet does not delete the object", None),
            Some(Phase::Containers | Phase::Sandbox) => (
                "kubelet has not stopped the pod, though nothing on the node is in its way",
                Some("no SIGKILL is pending; if the runtime logs \"permission denied\", a security module refuses the kill".to_owned()).filter(|_| !case.is_windows()),
            ),
            Some(_) => (
                "kubelet is not finishing the teardown, though nothing on the node is in its way",
                (!case.volumes().is_empty()).then(|| format!("left to remove: {}", some_of(case.volumes().iter().map(|left| &left.volume)))),
            ),
        };
        stalled(case, summary, restart(case)).evidence(left)
    };
    // A cold scan cannot know that files are not being removed, until it has traced.
    let debounce = if case.has_volumes() {
        Debounce::Transient
    } else {
        Debounce::Brief
    };
    Some(finding.debounce(debounce).evidence([overdue]))
}

/// kubelet turns to a deletion only when the pod's start has run its course.
fn never_started(case: &Case) -> Finding {
    let has_sandbox = !case.sandbox.is_empty()
        || case
            .containers
            .iter()
            .any(|listed| listed.container.is_sandbox);
    let images = case
        .api
        .into_iter()
        .flat_map(|pod| &pod.containers)
        .map(|container| &container.image);
    let (summary, evidence) = match has_sandbox {
        true => (
            "the pod never started, and kubelet still waits for its image pull",
            format!(
                "the sandbox is up and no container has been created; images: {}",
                some_of(images)
            ),
        ),
        false => (
            "the pod never started, and kubelet still waits for its volumes or its sandbox",
            "no sandbox has been created; kubelet gives up on mounts after about two minutes"
                .to_owned(),
        ),
    };
    let fix = NextStep::new(
        "restart kubelet, which abandons the start and leaves running containers alone",
        case.restart_kubelet(),
    );
    stalled(case, summary, fix).evidence([evidence])
}
