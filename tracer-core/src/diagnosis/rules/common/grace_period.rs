//! A container was asked to stop and has not, and its grace period still runs.

use super::{is_explained_up_to, some_of};
use crate::diagnosis::case::{Case, Life, container_of};
use crate::model::{
    Basis, Cause, Command, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, Nanoseconds,
    NextStep, text,
};
use crate::node::observation::Process;

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    if case.life == Life::Running
        || case.is_past_grace()
        || is_explained_up_to(Gate::Containers, earlier)
    {
        return Vec::new();
    }
    let awaited = case.pod.timeline.awaited();
    let mut lingering = case.containers_to_exit();
    lingering.retain(|first| {
        !first.is_dying && (case.requested().is_some() || awaited.contains_key(&first.actor.pid))
    });
    Vec::from_iter(finding(case, &lingering).or_else(|| sandboxed(case)))
}

/// Only the runtime can see a container under gVisor or Kata.
fn sandboxed(case: &Case) -> Option<Finding> {
    let container = &case.sandboxed_containers().next()?.container;
    let left = case.grace_end()?.since(case.now());
    let summary = format!(
        "{} has not exited yet; {} of the grace period left",
        case.container_label(Some(&container.id)),
        text::age(left)
    );
    let next = NextStep::reads(
        "wait, since the grace period ends by itself",
        case.describe_pod(),
    );
    let evidence = "the runtime lists it as running, inside its sandbox's process";
    let finding = Finding::new(Cause::GracePeriod, Gate::Containers, summary, next)
        .effect(Effect::Delays)
        .debounce(Debounce::Idle)
        .evidence([evidence.to_owned()]);
    let culprit = container
        .name
        .as_ref()
        .map(|name| Culprit::named(CulpritKind::Container, name));
    Some(Finding {
        culprit,
        grace_left: Some(Nanoseconds(left)),
        ..finding
    })
}

fn finding(case: &Case, lingering: &[&Process]) -> Option<Finding> {
    let (first, terms) = (lingering.first()?, case.terms());
    let is_traced = case.pod.timeline.awaited().contains_key(&first.actor.pid);
    let left = case.grace_end().map(|end| end.since(case.now()));
    let containers = some_of(
        lingering
            .iter()
            .map(|process| case.container_label(container_of(process))),
    );
    let state = match (lingering.len(), is_traced) {
        (1, true) if !first.handles_sigterm => format!("ignores {}", terms.stop_request),
        (1, true) => format!("is still running after {}", terms.stop_request),
        (_, true) => format!("are still running after {}", terms.stop_request),
        (1, false) => "has not exited yet".to_owned(),
        (_, false) => "have not exited yet".to_owned(),
    };
    let outlook = match left {
        Some(left) => format!("{} of the grace period left", text::age(left)),
        None => format!("{} follows when the grace period ends", terms.forced_stop),
    };
    let describe = |process: &&Process| match (terms.shows_handlers, process.handles_sigterm) {
        (false, _) => format!("{} has not exited", process.actor),
        (true, true) => format!(
            "{} has a handler for SIGTERM, and may be shutting down",
            process.actor
        ),
        (true, false) => format!(
            "{} has no handler for SIGTERM, and will not stop by itself",
            process.actor
        ),
    };
    let is_in_line = |other: &&Process| {
        !lingering.iter().any(|it| it.actor.pid == other.actor.pid)
            && case.spec_of(other).is_some_and(|(_, spec)| spec.is_sidecar)
    };
    let sidecars = some_of(
        case.first_processes()
            .into_iter()
            .filter(is_in_line)
            .map(|sidecar| case.container_label(container_of(sidecar))),
    );

    let advice = format!(
        "wait, since {} follows by itself; to see what the container is doing",
        terms.forced_stop
    );
    let logs = case.api.zip(case.spec_of(first)).map(|(pod, (_, spec))| {
        Command::new("kubectl -n")
            .arg(&pod.name.namespace)
            .words("logs --tail=20")
            .arg(&pod.name.name)
            .words("-c")
            .arg(&spec.name)
    });
    let next = NextStep::reads(advice, logs.unwrap_or_else(|| case.describe_pod()));
    let finding = Finding::new(
        Cause::GracePeriod,
        Gate::Containers,
        format!("{containers} {state}; {outlook}"),
        next,
    )
    .blames(case.container_culprit(first))
    .effect(Effect::Delays)
    .debounce(Debounce::Idle)
    .basis(if is_traced {
        Basis::Observed
    } else {
        Basis::Inferred
    })
    .evidence(lingering.iter().map(describe))
    .evidence((!sidecars.is_empty()).then(|| {
        format!("native sidecars that wait their turn, and have had no signal: {sidecars}")
    }))
    .evidence((case.life == Life::Stopping).then(|| {
        "without the API server, a restart looks the same as a deletion so far".to_owned()
    }));
    Some(Finding {
        grace_left: left.map(Nanoseconds),
        ..finding
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    #[test]
    fn on_windows_the_workload_is_not_the_oldest_process() {
        for older in ["smss.exe", "CExecSvc.exe", "cmd.exe"] {
            let mut node = Scenario::windows_at(Gate::Containers, 10);
            let mut process = node.survey.processes[&WORKER].clone();
            (process.actor.pid, process.actor.comm) = (Pid(9001), Name::new(older));
            process.started = ago(100_000);
            node.survey.processes.insert(Pid(9001), process);
            let why = node.why();
            let culprit = why.is_waiting(Cause::GracePeriod).first().culprit.clone();
            assert_eq!(culprit.unwrap().pid, Some(WORKER), "{older}");
        }
    }

    #[test]
    fn a_container_uses_its_grace_period() {
        let why = Scenario::at(Gate::Containers, 10).why();
        assert_snapshot!(
            why.is_waiting(Cause::GracePeriod)
                .blames(CulpritKind::Container, "app")
        );
    }

    #[test]
    fn a_sidecar_waits_for_the_main_container() {
        let node = Scenario::at(Gate::Containers, 10).container(
            &"0c".repeat(32),
            Some("proxy"),
            Pid(250),
            "envoy",
        );
        let why = node
            .with(|it| it.object().containers[1].is_sidecar = true)
            .why();
        assert_snapshot!(
            why.is_waiting(Cause::GracePeriod)
                .blames(CulpritKind::Container, "app")
        );
    }

    #[test]
    fn it_begins_anew_when_kubelet_restarts() {
        let node =
            Scenario::at(Gate::Containers, 200).change_process(KUBELET, |it| it.started = ago(10));
        node.why().is_waiting(Cause::GracePeriod);
    }

    #[test]
    fn a_running_pod_has_none() {
        assert_snapshot!(Scenario::running().why().finds(&[]));
    }
}
