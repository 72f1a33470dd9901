//! kubelet is down, or keeps failing over something that is no longer there.

use crate::diagnosis::case::{Case, Service, signal};
use crate::diagnosis::thresholds::{ERROR_PERSISTS, LOOP_REPEATS, REACTION_TIME, RESTART_TIME};
use crate::model::{
    Cause, Effect, Errno, FailedCall, Finding, Gate, LogWriter, NextStep, Op, Risk,
};
use crate::node::observation::{FailureKind, LoggedError, Operation, RunState, Runtime};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let needs_kubelet =
        case.life.is_ending() && case.gate.is_some_and(|gate| gate <= Gate::ApiServer);
    let finding = stopped(case)
        .or_else(|| down(case))
        .or_else(|| repeats_call(case))
        .or_else(|| repeats_error(case));
    Vec::from_iter(finding.filter(|_| needs_kubelet))
}

fn stalled(case: &Case, summary: &str, next: NextStep) -> Finding {
    let gate = if case.is_deletion_unheard() {
        Some(Gate::PodWorker)
    } else {
        case.gate
    };
    Finding::new(
        Cause::KubeletStalled,
        gate.unwrap_or(Gate::Cleanup),
        summary.to_owned(),
        next,
    )
    .about("kubelet")
    .blames(case.kubelet_culprit())
}

fn stopped(case: &Case) -> Option<Finding> {
    let kubelet = case
        .kubelet()
        .filter(|kubelet| kubelet.state == RunState::Stopped)?;
    let next = NextStep::reversible("let it continue", signal("kill -CONT", kubelet.actor.pid));
    Some(
        stalled(case, "kubelet is stopped", next)
            .evidence([format!("{} is in state T", kubelet.actor)]),
    )
}

fn down(case: &Case) -> Option<Finding> {
    let outage = case.node.kubelet_outage?;
    // An outage that began unseen may be a restart until the pod has had to wait for it.
    let has_lasted = case.now().since(outage.first_seen) >= RESTART_TIME
        || (!outage.has_known_start
            && case
                .deadline()
                .is_none_or(|deadline| case.now().since(deadline) >= REACTION_TIME));
    let effect = if has_lasted {
        Effect::Blocks
    } else {
        Effect::Delays
    };
    let next = if has_lasted && !case.has_failed_disk() {
        case.restart(Service::Kubelet, Risk::Reversible, "start it")
    } else {
        NextStep::reads(
            "see whether it is coming back",
            case.service_status(Service::Kubelet),
        )
    };
    let evidence = format!("no process serves {}", case.node.registry.roots.kubelet);
    Some(
        stalled(case, "kubelet is not running", next)
            .effect(effect)
            .evidence([evidence]),
    )
}

fn repeats_call(case: &Case) -> Option<Finding> {
    let run = case.pod.calls.missing_volumes.as_ref()?;
    if !run.goes_on(case.now()) || run.span.duration() < ERROR_PERSISTS || run.count < LOOP_REPEATS
    {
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
        case.make_kubelet_forget(),
    );
    Some(
        finding
            .at(&run.place.top.join("volumes"))
            .traced(Some(call))
            .evidence([format!("called by {}", run.caller)]),
    )
}

fn repeats_error(case: &Case) -> Option<Finding> {
    let errors = case.errors.iter().filter(|error| {
        error.writer == LogWriter::Kubelet
            && error.kind == FailureKind::NotFound
            && case.persists(error)
    });
    let (error, what) = errors
        .filter_map(|error| Some((error, vanished_subject(case, error)?)))
        .next()?;
    // Until the node itself shows that kubelet does not go on, only its log says so.
    let next = if case.is_overdue() {
        case.make_kubelet_forget()
    } else {
        NextStep::reads("read what kubelet has logged", case.kubelet_log())
    };
    let summary = format!("kubelet keeps failing on {what}, which is no longer there");
    let finding = stalled(case, &summary, next);
    Some(finding.quotes(Some(error.quote())).evidence([format!(
        "nothing of {what} is left on the node, and only kubelet's memory has it"
    )]))
}

/// What an error is about, if podhold has checked that it is gone.
fn vanished_subject(case: &Case, error: &LoggedError) -> Option<String> {
    let is_due = error
        .retry_at
        .is_some_and(|at| case.moment_of(at) + REACTION_TIME > case.now())
        || case.is_recent(error);
    match error.operation {
        _ if !is_due => None,
        Operation::LoadVolumeState | Operation::UnmountVolume
            if case.gate <= Some(Gate::Cgroup) =>
        {
            let volume = case.volume_of(&error.subject)?;
            (!case.has_volume(&volume)).then(|| format!("volume \"{volume}\""))
        }
        Operation::StopContainer | Operation::StopSandbox
            if matches!(case.node.runtime, Runtime::Answered(_)) =>
        {
            let id = error.subject.container.as_ref()?;
            let is_listed = case
                .containers
                .iter()
                .any(|listed| listed.container.id == *id);
            (!is_listed && case.workers.is_empty() && !case.has_outcome())
                .then(|| format!("container {}", id.short()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn down(scenario: Scenario) -> Scenario {
        scenario.with(|it| {
            it.survey.kubelet = Kubelet::Down;
            it.survey.processes.remove(&KUBELET);
        })
    }

    #[test]
    fn kubelet_is_down() {
        let why = down(Scenario::at(Gate::PodWorker, 60)).why();
        assert_snapshot!(
            why.is_stuck(Cause::KubeletStalled)
                .blames(CulpritKind::Kubelet, "kubelet")
        );
    }

    #[test]
    fn a_restart_in_the_grace_period_is_no_fault() {
        down(Scenario::at(Gate::Containers, 10))
            .why()
            .is_waiting(Cause::KubeletStalled);
    }

    #[test]
    fn kubelet_is_stopped() {
        let node = Scenario::at(Gate::Volumes, 20)
            .change_process(KUBELET, |it| it.state = RunState::Stopped);
        node.why()
            .is_stuck(Cause::KubeletStalled)
            .advises(Risk::Reversible, "kill -CONT 100");
    }

    #[test]
    fn kubelet_keeps_failing_on_a_volume_that_has_gone() {
        let node = Scenario::at(Gate::Volumes, 20).logs(
            Operation::UnmountVolume,
            FailureKind::NotFound,
            "no such file or directory",
        );
        let node = node
            .unmount(&empty_dir())
            .with(|it| it.directory().volumes.clear());
        node.why()
            .is_stuck(Cause::KubeletStalled)
            .advises(Risk::Reads, "journalctl");
        let node = node.advance(Gate::Volumes, 200);
        assert_snapshot!(node.why().is_stuck(Cause::KubeletStalled));
    }

    #[test]
    fn it_is_not_restarted_while_it_alone_knows_of_a_staged_volume() {
        let node = Scenario::at(Gate::Volumes, 20).logs(
            Operation::UnmountVolume,
            FailureKind::NotFound,
            "no such file or directory",
        );
        let node = node
            .advance(Gate::Volumes, 200)
            .staged_volume()
            .unmount(&empty_dir())
            .with(|it| it.directory().volumes.clear());
        node.why()
            .is_stuck(Cause::KubeletStalled)
            .advises(Risk::Reads, "journalctl");
    }
}
