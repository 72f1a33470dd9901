//! The container runtime, or the pod's shim, does not answer.

use crate::diagnosis::case::{Case, Service, signal};
use crate::diagnosis::thresholds::{OVERDUE, RESTART_TIME};
use crate::model::{
    Cause, ContainerId, Debounce, Effect, Finding, Gate, LogWriter, Moment, NextStep, Risk,
};
use crate::node::observation::{FailureKind, LoggedError, Operation, Process, RunState, Runtime};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    // After the outcome is reported, kubelet needs nothing more of the runtime.
    if case.is_finished() || case.has_outcome() {
        return Vec::new();
    }
    let shims = case.node.stopped_shims().filter(|shim| serves(case, shim));
    let mut findings: Vec<Finding> = shims
        .map(|shim| stopped(case, shim, "the pod's shim"))
        .collect();
    let back_ends = case
        .node
        .runtime_kind
        .map_or(&[][..], |kind| kind.back_ends);
    let is_stopped_back_end = |process: &&Process| {
        process.state == RunState::Stopped
            && process.actor.cgroup.is_none()
            && back_ends.contains(&process.actor.comm.as_str())
    };
    let mut processes = case.node.survey.processes.values();
    if let Some(back_end) = processes.find(is_stopped_back_end) {
        findings.push(stopped(case, back_end, "the runtime's back end"));
    } else if let Runtime::Silent { endpoint, reason } = &case.node.runtime {
        findings.push(
            silent(case)
                .at(endpoint)
                .evidence([format!("{endpoint}: {reason}")]),
        );
    }
    findings
}

fn serves(case: &Case, shim: &Process) -> bool {
    let pid = shim.actor.pid;
    let arguments = case
        .node
        .inspection
        .arguments
        .get(&pid)
        .into_iter()
        .flatten();
    let mut ids = arguments.filter_map(ContainerId::parse);
    case.members().any(|member| member.parent == pid)
        || ids.any(|id| case.node.registry.container_owner(&id) == Some(case.uid))
}

/// It is in the way wherever the pod is, up to the sandbox's stop.
fn gate(case: &Case) -> Gate {
    case.gate
        .map_or(Gate::Containers, |gate| gate.min(Gate::Sandbox))
}

fn stopped(case: &Case, process: &Process, role: &str) -> Finding {
    let summary = format!("{role}, {}, does not answer: it is stopped", process.actor);
    let next = NextStep::reversible("let it continue", signal("kill -CONT", process.actor.pid));
    Finding::new(Cause::RuntimeUnresponsive, gate(case), summary, next)
        .about(process.actor.pid)
        .blames(case.process_culprit(process))
        .evidence(["it is in state T, after a SIGSTOP or under a debugger".to_owned()])
}

fn silent(case: &Case) -> Finding {
    let process = case.runtime_process();
    if let Some(process) = process.filter(|process| process.state == RunState::Stopped) {
        return stopped(case, process, "the container runtime").blames(case.runtime_culprit());
    }
    let error = outage_error(case);
    let start = outage_start(case, error);
    let (summary, has_lasted) = match process {
        // A busy runtime is slow, and one that has just started reads its state first.
        Some(process) => (
            "the container runtime does not answer",
            start.is_some_and(|start| case.has_lasted(start.max(process.started), OVERDUE)),
        ),
        None => (
            "the container runtime is not running",
            start.is_some_and(|start| case.now().since(start) >= RESTART_TIME),
        ),
    };
    let next = if case.has_failed_disk() {
        let advice =
            "repair the disk first, since the runtime cannot start on it; its log says the same";
        NextStep::reads(advice, case.runtime_log())
    } else if !has_lasted {
        let advice = "wait, since it may be restarting or busy; to see which";
        NextStep::reads(advice, case.service_status(Service::Runtime))
    } else if process.is_none() {
        case.restart(Service::Runtime, Risk::Reversible, "start it")
    } else {
        let advice = "restart it, which leaves running containers alone";
        case.restart(Service::Runtime, Risk::Destroys, advice)
    };
    Finding::new(
        Cause::RuntimeUnresponsive,
        gate(case),
        summary.to_owned(),
        next,
    )
    .effect(if has_lasted {
        Effect::Blocks
    } else {
        Effect::Delays
    })
    .debounce(if has_lasted {
        Debounce::Brief
    } else {
        Debounce::Idle
    })
    .blames(case.runtime_culprit())
    .quotes(error.map(LoggedError::quote))
}

fn outage_error<'a>(case: &Case<'a>) -> Option<&'a LoggedError> {
    let errors = case
        .node_errors()
        .filter(|error| error.operation == Operation::ReachRuntime);
    errors
        .filter(|error| case.is_recent(error) || error.kind == FailureKind::Timeout)
        .max_by_key(|error| error.last)
}

/// kubelet asks the runtime every second, so its log dates an outage that podhold did not see begin.
fn outage_start(case: &Case, error: Option<&LoggedError>) -> Option<Moment> {
    let outage = case.node.runtime_outage?;
    let earlier = match error.and_then(|error| error.first) {
        _ if outage.has_known_start => None,
        // The log cannot make the pod's wait any longer than it has been.
        Some(first) => Some(case.moment_of(first)).max(case.pod.timeline.requested()),
        None if case.has_log(LogWriter::Kubelet) && case.kubelet().is_some() => None,
        None => case.deadline(),
    };
    Some(earlier.map_or(outage.first_seen, |at| at.min(outage.first_seen)))
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn silent(waited: u64) -> Scenario {
        let endpoint = NodePath::new("/run/containerd/containerd.sock");
        let runtime = Runtime::Silent {
            endpoint,
            reason: "connection refused".to_owned(),
        };
        Scenario {
            runtime,
            ..Scenario::at(Gate::Containers, waited)
        }
    }

    fn down_for(age: u64) -> Scenario {
        let node = silent(60).logs(
            Operation::ReachRuntime,
            FailureKind::Unreachable,
            "connection refused",
        );
        node.change_error(|it| it.first = Some(wall_ago(age)))
            .with(|it| {
                it.survey.runtime_pid = None;
                it.survey.processes.remove(&RUNTIME);
            })
    }

    #[test]
    fn the_runtime_is_down() {
        let why = down_for(50).why();
        assert_snapshot!(
            why.is_stuck(Cause::RuntimeUnresponsive)
                .blames(CulpritKind::Runtime, "containerd")
        );
    }

    #[test]
    fn a_short_restart_is_no_fault() {
        down_for(6)
            .why()
            .is_waiting(Cause::RuntimeUnresponsive)
            .advises(Risk::Reads, "systemctl status containerd");
    }

    #[test]
    fn a_busy_runtime_is_no_fault() {
        silent(20).why().is_waiting(Cause::RuntimeUnresponsive);
    }

    #[test]
    fn the_runtime_is_stopped() {
        let node = silent(20).change_process(RUNTIME, |it| it.state = RunState::Stopped);
        node.why()
            .is_stuck(Cause::RuntimeUnresponsive)
            .advises(Risk::Reversible, "kill -CONT 90");
    }

    #[test]
    fn the_pods_shim_is_stopped() {
        let node = Scenario::at(Gate::Containers, 20).process(Pid(190), "containerd-shim");
        let node = node.change_process(Pid(190), |it| it.state = RunState::Stopped);
        node.clone().why().is_waiting(Cause::GracePeriod);
        let node = node.change_process(WORKER, |it| it.parent = Pid(190));
        node.why()
            .is_stuck(Cause::RuntimeUnresponsive)
            .advises(Risk::Reversible, "kill -CONT 190");
    }
}
