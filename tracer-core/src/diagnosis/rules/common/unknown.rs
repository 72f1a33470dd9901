//! No rule applies. The pod is waiting, and is stuck only once it is overdue.

use super::{is_explained_up_to, some_of};
use crate::diagnosis::case::Case;
use crate::model::{Cause, Debounce, Effect, Finding, Gap, Gate, LogWriter, NextStep, text};
use crate::node::layout::Area;
use crate::node::observation::{FailureKind, Process, RunState};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    // The last two gates have rules that always apply.
    let gate = case
        .gate
        .filter(|gate| case.life.is_ending() && *gate <= Gate::ApiServer);
    let is_explained = |gate: &Gate| {
        is_explained_up_to(*gate, earlier)
            || earlier.iter().any(|finding| {
                finding.blocking || (finding.gate == Some(*gate) && case.keeps_object())
            })
    };
    Vec::from_iter(
        gate.filter(|gate| !is_explained(gate))
            .map(|gate| finding(case, gate)),
    )
}

/// Something else was found, but has not lasted. So nothing is ruled out, and nothing blocks.
pub fn in_doubt(case: &Case) -> Option<Finding> {
    let gate = case.gate.filter(|_| case.life.is_ending())?;
    let summary = format!("the pod waits for {}", gate.awaits());
    let next = NextStep::reads("ask again", case.podhold("why"));
    let evidence =
        "the last scan found something in the way that the one before did not, which may pass";
    Some(
        Finding::new(Cause::Unknown, gate, summary, next)
            .effect(Effect::Delays)
            .evidence([evidence.to_owned()]),
    )
}

fn finding(case: &Case, gate: Gate) -> Finding {
    let owner = case.owner_of(gate);
    let effect = case.effect_of_silence();
    let error = case
        .errors
        .iter()
        .filter(|error| error.kind != FailureKind::NotFound)
        .max_by_key(|error| (error.writer == LogWriter::Kubelet, error.last));
    let has_failed = error.is_some_and(|error| case.has_obstacle_gone(error))
        || !case.pod.calls.failures.is_empty();
    let summary = match effect {
        Effect::Blocks => format!(
            "the pod is overdue, and podhold does not know why: it still waits for {}",
            gate.awaits()
        ),
        _ if has_failed => format!(
            "the pod waits for {}; the last attempt failed, and nothing is in the way now",
            gate.awaits()
        ),
        _ => format!("the pod waits for {}", gate.awaits()),
    };
    let overdue_in = case
        .overdue_at()
        .map(|at| at.since(case.now()))
        .filter(|left| !left.is_zero());
    let unchecked = case
        .node
        .gaps()
        .into_iter()
        .map(|gap| format!("not checked: {gap}"));
    Finding::new(Cause::Unknown, gate, summary, case.read_log_of(&owner))
        .effect(effect)
        .debounce(if effect == Effect::Blocks {
            Debounce::Transient
        } else {
            Debounce::Waiting
        })
        .quotes(error.map(|error| error.quote()))
        .evidence([format!("this gate is up to {owner}")])
        .evidence(what_is_left(case, gate))
        .evidence(
            case.is_teardown_only_logged()
                .then(|| "only kubelet's log says that the pod is deleted".to_owned()),
        )
        .evidence(ruled_out(case, gate))
        .evidence(unchecked.filter(|_| effect == Effect::Blocks))
        .evidence(case.node.is_slow.then(|| {
            "the node is tearing down many pods, or is short of CPU or I/O, so it is slow at \
         everything"
                .to_owned()
        }))
        .evidence(overdue_in.map(|left| {
            format!(
                "it counts as stuck if nothing moves for {} more",
                text::age(left)
            )
        }))
}

fn what_is_left(case: &Case, gate: Gate) -> Option<String> {
    let left = match gate {
        _ if case.never_started() && gate <= Gate::Sandbox => {
            return Some(
                "the pod never started, and kubelet finishes with its start first".to_owned(),
            );
        }
        Gate::Containers => some_of(case.workers.iter().map(|worker| &worker.actor)),
        Gate::Tasks => some_of(
            case.rootfs_mounts()
                .map(|(id, _)| case.label(&Area::Rootfs(id.clone()))),
        ),
        Gate::Claims => some_of(
            case.prepared_claims()
                .map(|claim| format!("the claim {}/{}", claim.namespace, claim.name)),
        ),
        Gate::Volumes => some_of(case.volumes().iter().map(|left| &left.volume)),
        _ => String::new(),
    };
    (!left.is_empty()).then(|| format!("still there: {left}"))
}

/// Only what was read whole and found clean. That a runtime lists its containers does not show
/// that it can stop one, so it is never ruled out.
fn ruled_out(case: &Case, gate: Gate) -> Option<String> {
    let (survey, inspection) = (&case.node.survey, &case.node.inspection);
    let mut gaps = survey.gaps.iter().chain(&inspection.gaps);
    let is_read = !gaps.clone().any(|gap| matches!(gap, Gap::Unread { .. }));
    let sees_all = !gaps.any(|gap| *gap == Gap::PidNamespace) && !case.has_hidden_processes();
    let is_up = |process: &Process| process.state != RunState::Stopped && !process.is_dying;
    let checks = [
        (
            matches!(gate, Gate::Tasks | Gate::Volumes)
                && case.own_mounts().count() > 0
                && is_read
                && sees_all,
            "an open file, a mapping or a working directory that keeps a mount busy",
        ),
        (
            gate == Gate::Sandbox && is_read && sees_all && inspection.cni_deletions.is_empty(),
            "a CNI plugin that is still running",
        ),
        (
            gate == Gate::Cgroup && is_read && sees_all && case.strays.is_empty(),
            "a process in its cgroup",
        ),
        (
            gate == Gate::ApiServer && is_read,
            "a container, volume or cgroup left on the node",
        ),
        (
            case.kubelet().is_some_and(is_up),
            "a kubelet that has exited",
        ),
        (
            case.is_log_clean(),
            "an error in kubelet's log that names the pod",
        ),
    ];
    let clean = checks.into_iter().filter(|(is_clean, _)| *is_clean);
    let clean = Vec::from_iter(clean.map(|(_, what)| what));
    (!clean.is_empty()).then(|| format!("ruled out: {}", clean.join("; ")))
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    const GATES: [Gate; 3] = [Gate::Sandbox, Gate::Cgroup, Gate::ApiServer];

    #[test]
    fn silence_is_only_a_wait_until_the_pod_is_overdue() {
        for gate in GATES {
            Scenario::at(gate, 100).why().is_waiting(Cause::Unknown);
            let why = Scenario::at(gate, 200)
                .why()
                .is_stuck(Cause::Unknown)
                .advises(Risk::Reads, "journalctl");
            assert_eq!(
                (why.first().gate, &why.first().culprit),
                (Some(gate), &None)
            );
        }
    }

    #[test]
    fn it_says_what_was_ruled_out() {
        assert_snapshot!(
            Scenario::at(Gate::Volumes, 200)
                .csi_volume()
                .why()
                .is_stuck(Cause::Unknown)
        );
    }

    #[test]
    fn a_wait_says_when_it_will_count_as_stuck() {
        assert_snapshot!(
            Scenario::at(Gate::Volumes, 20)
                .why()
                .is_waiting(Cause::Unknown)
        );
    }

    #[test]
    fn kubelets_restart_begins_the_wait_anew() {
        let node =
            Scenario::at(Gate::Cgroup, 200).change_process(KUBELET, |it| it.started = ago(20));
        node.why().is_waiting(Cause::Unknown);
    }

    #[test]
    fn a_live_pod_between_two_sandboxes_is_not_torn_down() {
        let node = Scenario::at(Gate::Claims, 600).with(|it| {
            it.object().deletion = None;
            it.logs.deletions_heard.clear();
        });
        node.clone().why().finds(&[]);
        node.without_api().why().finds(&[]);
    }
}
