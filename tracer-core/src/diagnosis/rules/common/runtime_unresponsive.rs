//! The container runtime, or the pod's shim, does not answer.

use crate::diagnosis::case::{Case, signal};
use crate::model::{Cause, ContainerId, Finding, NextStep, NodePath, Phase};
use crate::node::observation::{Process, RunState, Runtime};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    // After the outcome is reported, kubelet needs nothing more of the runtime.
    if case.is_finished() || case.api.is_some_and(|pod| pod.outcome.is_some()) {
        return Vec::new();
    }
    let shims = case.stopped_shims().filter(|shim| serves(case, shim));
    let mut findings: Vec<Finding> = shims.map(|shim| stopped(shim, "the pod's shim")).collect();
    if let Runtime::Silent { endpoint, reason } = &case.node.runtime {
        findings.push(silent(case, endpoint, reason));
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
    case.workers
        .iter()
        .chain(&case.sandbox)
        .any(|member| member.parent == pid)
        || ids.any(|id| case.node.registry.container_owner(&id) == Some(case.uid))
}

fn stopped(process: &Process, role: &str) -> Finding {
    let summary = format!("{role}, {}, does not answer: it is stopped", process.actor);
    let fix = NextStep::new("let it continue", signal("kill -CONT", process.actor.pid));
    Finding::new(Cause::RuntimeUnresponsive, Phase::Containers, summary, fix)
        .about(process.actor.pid)
        .evidence(["it is in state T, after a SIGSTOP or under a debugger".to_owned()])
}

/// The runtime's process name and its unit, by the name of its socket.
fn daemon(endpoint: &NodePath) -> (&'static str, &'static str) {
    let endpoint = endpoint.to_string();
    [
        ("crio", ("crio", "crio")),
        ("docker", ("cri-dockerd", "cri-docker")),
        ("/k3s/", ("containerd", "k3s")),
        ("/k0s/", ("containerd", "k0sworker")),
        (
            "microk8s",
            ("containerd", "snap.microk8s.daemon-containerd"),
        ),
    ]
    .into_iter()
    .find_map(|(hint, names)| endpoint.contains(hint).then_some(names))
    .unwrap_or(("containerd", "containerd"))
}

fn silent(case: &Case, endpoint: &NodePath, reason: &str) -> Finding {
    let (comm, unit) = daemon(endpoint);
    let survey = &case.node.survey;
    let is_daemon = |process: &&Process| {
        process.actor.comm.as_str() == comm && process.namespace == Some(survey.namespace)
    };
    let process = survey.processes.values().find(is_daemon);
    let finding = match process {
        Some(process) if process.state == RunState::Stopped => {
            stopped(process, "the container runtime")
        }
        _ => {
            let unit = process
                .and_then(|process| process.unit.as_ref())
                .map_or(unit, |unit| unit.as_str());
            let fix = NextStep::new(
                "restart it, which leaves running containers alone",
                case.restart_service(unit),
            );
            Finding::new(
                Cause::RuntimeUnresponsive,
                Phase::Containers,
                "the container runtime does not answer".to_owned(),
                fix,
            )
        }
    };
    finding
        .at(endpoint)
        .evidence([format!("{endpoint}: {reason}")])
}
