//! The gates up to the sandbox need the runtime, its back ends and the pod's shim.

use tracer_core::model::ContainerId;

use super::prelude::*;

pub const PROVIDER: Provider = Provider::new(edges).needs(needs);

fn needs(pod: &PodFacts, request: &mut Request) {
    // Only its arguments tell whose a shim is.
    let shims = pod.node.stopped_shims().map(|shim| shim.actor.pid);
    request.plan.processes.extend(shims);
}

fn edges<'a>(pod: &PodFacts<'a>, from: &Node<'a>) -> Vec<Edge<'a>> {
    // It is in the way wherever the pod is, up to the sandbox's stop.
    let gate = pod
        .gate
        .map_or(Gate::Containers, |gate| gate.min(Gate::Sandbox));
    if *from != Node::Gate(gate) || pod.is_finished() || pod.has_outcome() {
        return Vec::new();
    }
    let node = pod.node;
    let runs = |role: &str, process: &Process| {
        let summary = format!("{role}, {}, does not answer", process.actor);
        Edge::new(Wait::Runtime, Pace::Ordinary, summary)
            .about(process.actor.pid)
            .behind(node, process, Need::Work)
    };
    let shims = node.stopped_shims().filter(|shim| serves(pod, shim));
    let mut edges = Vec::from_iter(shims.map(|it| runs("the pod's shim", it)));
    let names = node.runtime_kind.map_or(&[][..], |kind| kind.back_ends);
    let is_back_end =
        |it: &&Process| it.actor.cgroup.is_none() && names.contains(&it.actor.comm.as_str());
    let processes = node.survey.processes.values();
    let candidates = processes.take_while(|_| !names.is_empty());
    let back_ends = candidates.filter(is_back_end);
    edges.extend(back_ends.map(|it| runs("the runtime's back end", it)));
    if let Runtime::Silent { endpoint, reason } = &node.runtime {
        let evidence = format!("{endpoint}: {reason}");
        edges.push(silent(pod).at(endpoint).evidence([evidence]));
    }
    edges.extend(lost_exits(pod));
    edges
}

fn serves(pod: &PodFacts, shim: &Process) -> bool {
    let arguments = pod.node.inspection.arguments.get(&shim.actor.pid);
    let words = arguments.into_iter().flatten();
    let (mut ids, mut members) = (
        words.filter_map(ContainerId::parse),
        pod.containers.members(),
    );
    members.any(|member| member.parent == shim.actor.pid)
        || ids.any(|id| pod.node.owner_of(Some(&id)) == Some(pod.uid))
}

fn silent<'a>(pod: &PodFacts<'a>) -> Edge<'a> {
    let errors = pod.log.node_errors(Operation::ReachRuntime);
    let errors = errors.filter(|it| pod.log.is_recent(it) || it.kind == FailureKind::Timeout);
    let error = errors.max_by_key(|error| error.last);
    let (start, process) = (outage_start(pod, error), pod.node.runtime_process());
    let (summary, pace) = match process {
        // A busy runtime is slow, and one that has just started reads its state first.
        Some(process) => (
            "the container runtime does not answer",
            Pace::StandsStill(start.max(process.started), OVERDUE),
        ),
        None => ("the container runtime is not running", Pace::Outage(start)),
    };
    let node = process.map(|process| Node::Process(process.actor.pid, Need::Work));
    let edge = Edge::new(Wait::RuntimeSilent, pace, summary);
    edge.toward(pod.node.runtime_culprit(), node).quotes(error)
}

/// kubelet asks the runtime every second, so its log dates an outage that podhold did not see begin.
fn outage_start(pod: &PodFacts, error: Option<&LoggedError>) -> Moment {
    let Some(outage) = pod.node.runtime_outage else {
        return pod.node.now();
    };
    let earlier = match error.and_then(|error| error.first) {
        _ if outage.has_known_start => None,
        // The log cannot make the pod's wait any longer than it has been.
        Some(first) => Some(pod.node.moment_of(first)).max(pod.history.timeline.requested()),
        None if pod.log.has(LogWriter::Kubelet) && pod.node.kubelet().is_some() => None,
        None => pod.grace.deadline,
    };
    earlier.map_or(outage.first_seen, |at| at.min(outage.first_seen))
}

/// The runtime goes on reporting a container as running whose process is gone.
fn lost_exits<'a>(pod: &PodFacts<'a>) -> Vec<Edge<'a>> {
    // A runtime notes an exit only once it has removed the task, which can wait for the disk.
    let mut failures = pod.history.calls.failures.values();
    let has_busy_rootfs = failures.any(|failure| matches!(failure.place.area, Area::Rootfs(_)));
    let is_known = pod.node.runtime_kind.is_some();
    if !pod.life.is_ending() || !pod.wait.has_waited(OVERDUE) || has_busy_rootfs || !is_known {
        return Vec::new();
    }
    let lost = |listed: &'a RuntimeContainer| {
        // Only the pid says where its process would be, since a sandboxed container's cgroup is
        // empty. A zombie has yet to be reaped, so the runtime cannot know of its exit.
        let pid = listed.pid.filter(|pid| pod.node.process(*pid).is_none())?;
        let id = &listed.container.id;
        let label = pod.node.container_label(Some(id));
        let summary = format!("the runtime reports {label} as running, but its process is gone");
        let short = id.short();
        let evidence =
            format!("pid {pid} does not exist, and the pod's cgroup has no process of {short}");
        let gate = if listed.container.is_sandbox {
            Gate::Sandbox
        } else {
            Gate::Tasks
        };
        let edge = Edge::new(Wait::LostExit(listed), Pace::Fault, summary).shuts(gate);
        let edge = edge.about(id).to(pod.node.runtime_culprit());
        Some(edge.fleeting().evidence([evidence]))
    };
    let running = pod.containers.running();
    let running = running.filter(|it| !pod.containers.has_process(it));
    running.filter_map(lost).collect()
}
