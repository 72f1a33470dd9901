//! The pod's own processes have to end: after a preStop hook, within the grace period, or by force.

use tracer_core::node::os::Os;

use super::prelude::*;

pub const PROVIDER: Provider = Provider::of_gates(edges).needs(needs);

fn needs(pod: &PodFacts, request: &mut Request) {
    let mut members = pod.containers.members().peekable();
    if let Some(cgroup) = members.peek().and(pod.node.survey.cgroups.get(pod.uid)) {
        request.plan.cgroups.extend(cgroup.paths.iter().cloned());
    }
    request
        .plan
        .processes
        .extend(members.map(|process| process.actor.pid));
}

fn edges<'a>(pod: &PodFacts<'a>, gate: Gate) -> Vec<Edge<'a>> {
    let exit_gate = match pod.containers.strays[..] {
        [] => pod
            .gate
            .map_or(Gate::Containers, |gate| gate.min(Gate::Sandbox)),
        _ => Gate::Cgroup,
    };
    let mut edges = if gate == exit_gate {
        exits(pod)
    } else {
        Vec::new()
    };
    let is_in_grace = !pod.grace.is_over;
    match gate {
        Gate::PreStop if is_in_grace => edges.extend(prestop_hooks(pod)),
        Gate::Containers if is_in_grace && pod.life != Life::Running => {
            edges.extend(grace_period(pod).or_else(|| sandboxed(pod)));
        }
        Gate::Cgroup if pod.gate == Some(gate) => edges.extend(strays(pod)),
        _ => {}
    }
    edges
}

/// The zombies that have left the pod's cgroup come first, since the others may wait for them.
fn exits<'a>(pod: &PodFacts<'a>) -> Vec<Edge<'a>> {
    let (node, containers) = (pod.node, &pod.containers);
    let unreaped = containers
        .members()
        .filter_map(|it| node.inspection.unreaped.get(&it.actor.pid));
    let firsts = containers.listed.iter().filter_map(|listed| listed.pid);
    let left = firsts
        .chain(unreaped.flatten().copied())
        .filter_map(|pid| node.process(pid));
    let mut processes =
        Vec::from_iter(left.filter(|it| !it.is_alive()).chain(containers.members()));
    processes.sort_by_key(|process| (process.is_alive(), !process.is_dying));
    let exit = |process: &Process| {
        let verb = if process.is_dying {
            "survives SIGKILL"
        } else {
            "cannot exit"
        };
        let container = node.container_label(process.container());
        let summary = format!("{} in {container} {verb}", process.actor);
        Edge::new(Wait::Exit, Pace::Ordinary, summary).behind(node, process, Need::Exit)
    };
    processes.into_iter().map(exit).collect()
}

fn time_left(pod: &PodFacts) -> Option<String> {
    let left = pod.grace.end?.since(pod.node.now());
    Some(format!("{} of the grace period left", text::age(left)))
}

fn prestop_hooks<'a>(pod: &PodFacts<'a>) -> impl Iterator<Item = Edge<'a>> {
    let hooks = pod.containers.due_prestop_hooks();
    hooks.filter_map(|(first, hook)| {
        let (evidence, culprit) = running_hook(pod, first, hook)?;
        let container = pod.node.container_label(first.container());
        let outlook = time_left(pod).map_or(String::new(), |left| format!("; {left}"));
        let summary = format!("the preStop hook of {container} is still running{outlook}");
        let edge = Edge::new(Wait::PreStop, Pace::Moves, summary).about(container);
        Some(edge.to(culprit).evidence([evidence]))
    })
}

/// The evidence that the hook runs, and what runs it.
fn running_hook<'a>(
    pod: &PodFacts<'a>,
    first: &'a Process,
    hook: &Hook,
) -> Option<(String, Culprit)> {
    let (requested, now) = (pod.grace.requested, pod.node.now());
    let evidence = match hook {
        Hook::Exec(command) => {
            let process = pod.containers.exec_processes(first).find(|process| {
                pod.containers.runs(process, command)
                    || requested.is_some_and(|at| process.started + START_TIME_SLACK >= at)
            })?;
            // A hook's arguments can hold secrets.
            let (age, program) = (text::age(now.since(process.started)), command.first()?);
            let actor = &process.actor;
            let evidence = format!("{actor} has run for {age}; the hook's program is {program}");
            return Some((evidence, pod.node.process_culprit(process)));
        }
        Hook::Sleep(duration) => {
            let left = Some((requested? + *duration).since(now)).filter(|left| !left.is_zero())?;
            format!("it sleeps for {} more", text::age(left))
        }
        Hook::Http if requested.is_none() => return None,
        Hook::Http if pod.history.began_untraced => {
            "it is an HTTP call, which cannot be told from the shutdown after it without having \
             traced the signal"
                .to_owned()
        }
        Hook::Http => "it is an HTTP call, and no signal has followed it".to_owned(),
    };
    Some((evidence, pod.containers.culprit(first)))
}

fn grace_period<'a>(pod: &PodFacts<'a>) -> Option<Edge<'a>> {
    let (containers, awaited) = (&pod.containers, pod.history.timeline.awaited());
    let is_signalled = |process: &Process| awaited.contains_key(&process.actor.pid);
    let mut lingering = containers.due_to_exit();
    lingering
        .retain(|first| !first.is_dying && (pod.grace.requested.is_some() || is_signalled(first)));
    let first = *lingering.first()?;
    let (request, force) = pod.node.os.stop_signals();
    let state = match (lingering.len(), is_signalled(first)) {
        (1, true) if !first.handles_sigterm => format!("ignores {request}"),
        (1, true) => format!("is still running after {request}"),
        (_, true) => format!("are still running after {request}"),
        (1, false) => "has not exited yet".to_owned(),
        (_, false) => "have not exited yet".to_owned(),
    };
    let outlook =
        time_left(pod).unwrap_or_else(|| format!("{force} follows when the grace period ends"));
    let label = |process: &Process| pod.node.container_label(process.container());
    let names = some_of(lingering.iter().copied().map(label));
    let summary = format!("{names} {state}; {outlook}");

    let describe = |process: &Process| {
        let outlook = match (pod.node.os, process.handles_sigterm) {
            (Os::Windows, _) => "has not exited",
            (Os::Linux, true) => "has a handler for SIGTERM, and may be shutting down",
            (Os::Linux, false) => "has no handler for SIGTERM, and will not stop by itself",
        };
        format!("{} {outlook}", process.actor)
    };
    let mut sidecars = containers.first_processes();
    sidecars.retain(|it| containers.spec_of(it).is_some_and(|it| it.1.is_sidecar));
    sidecars.retain(|other| lingering.iter().all(|it| it.actor.pid != other.actor.pid));
    let sidecars = some_of(sidecars.into_iter().map(label));
    let sidecars = (!sidecars.is_empty()).then(|| {
        format!("native sidecars that wait their turn, and have had no signal: {sidecars}")
    });
    let doubt = "without the API server, a restart looks the same as a deletion so far";
    let edge = Edge::new(Wait::GracePeriod(Some(first)), Pace::Moves, summary)
        .to(containers.culprit(first))
        .basis(if is_signalled(first) {
            Basis::Observed
        } else {
            Basis::Inferred
        })
        .evidence(lingering.iter().copied().map(describe))
        .evidence(sidecars);
    Some(edge.evidence((pod.life == Life::Stopping).then_some(doubt)))
}

/// Only the runtime can see a container under gVisor or Kata.
fn sandboxed<'a>(pod: &PodFacts<'a>) -> Option<Edge<'a>> {
    let container = &pod.containers.sandboxed().next()?.container;
    let label = pod.node.container_label(Some(&container.id));
    let summary = format!("{label} has not exited yet; {}", time_left(pod)?);
    let name = container.name.as_ref();
    let culprit = name.map(|name| Culprit::named(CulpritKind::Container, name));
    let edge = Edge::new(Wait::GracePeriod(None), Pace::Moves, summary).to(culprit);
    Some(edge.evidence(["the runtime lists it as running, inside its sandbox's process"]))
}

/// Processes that belong to no container keep the pod's cgroup from being removed.
fn strays<'a>(pod: &PodFacts<'a>) -> Option<Edge<'a>> {
    let mut failures = pod.history.calls.failures.values();
    let failure = failures.find(|failure| failure.place.area == Area::Cgroup);
    let error = pod.log.errors_of(Operation::RemoveCgroup).next();
    // kubelet kills what is in the cgroup itself, once the volumes are gone.
    let has_failed = failure.is_some()
        || (error.is_some() && pod.wait.has_settled())
        || pod.wait.has_waited(REACTION_TIME);
    let strays = &pod.containers.strays;
    let stray = strays.iter().find(|stray| has_failed && !stray.is_dying)?;
    let count = text::count(strays.len(), "stray process");
    let summary = format!("the pod's cgroup cannot be removed: it still has {count}");
    let names = some_of(strays.iter().map(|it| &it.actor));
    let edge = Edge::new(Wait::Strays, Pace::Fault, summary)
        .about("strays")
        .to(pod.node.process_culprit(stray))
        .quotes(error)
        .traced(failure.map(|failure| failure.as_call(Op::Unlink, pod.node.now())))
        .fleeting()
        .evidence([format!("in no running container: {names}")]);
    let cgroup = pod.node.survey.cgroups.get(pod.uid);
    let cgroup = cgroup.and_then(|it| it.paths.first());
    let path = failure.map(|it| &it.place.top).or(cgroup).cloned();
    Some(Edge { path, ..edge })
}
