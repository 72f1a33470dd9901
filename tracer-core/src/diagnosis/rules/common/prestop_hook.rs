//! A preStop hook still runs, so its container has not been asked to stop yet.

use super::is_explained_up_to;
use crate::diagnosis::case::{Case, container_of};
use crate::diagnosis::thresholds::START_TIME_SLACK;
use crate::model::{Cause, Culprit, Debounce, Effect, Finding, Gate, Nanoseconds, NextStep, text};
use crate::node::observation::{Hook, Process};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    if case.is_past_grace() || is_explained_up_to(Gate::Containers, earlier) {
        return Vec::new();
    }
    let left = case.grace_end().map(|end| end.since(case.now()));
    let findings = case.due_prestop_hooks().filter_map(|(first, hook)| {
        let (evidence, culprit) = running(case, first, hook)?;
        let container = case.container_label(container_of(first));
        let outlook = left.map_or(String::new(), |left| {
            format!("; {} of the grace period left", text::age(left))
        });
        let summary = format!("the preStop hook of {container} is still running{outlook}");
        let next = NextStep::reads(
            "wait, since the grace period ends the hook too; the pod's events tell if it fails",
            case.describe_pod(),
        );
        let finding = Finding::new(Cause::PrestopHook, Gate::PreStop, summary, next)
            .about(container)
            .blames(culprit)
            .effect(Effect::Delays)
            .debounce(Debounce::Idle)
            .evidence([evidence]);
        Some(Finding {
            grace_left: left.map(Nanoseconds),
            ..finding
        })
    });
    findings.collect()
}

/// The evidence that the hook runs, and what runs it.
fn running<'a>(case: &Case<'a>, first: &'a Process, hook: &Hook) -> Option<(String, Culprit)> {
    let requested = case.requested();
    let evidence = match hook {
        Hook::Exec(command) => {
            let is_since_deletion = |process: &Process| {
                requested.is_some_and(|at| process.started + START_TIME_SLACK >= at)
            };
            let process = case
                .exec_processes(first)
                .find(|process| case.runs(process, command) || is_since_deletion(process))?;
            // A hook's arguments can hold secrets.
            let evidence = format!(
                "{} has run for {}; the hook's program is {}",
                process.actor,
                text::age(case.now().since(process.started)),
                command.first()?
            );
            return Some((evidence, case.process_culprit(process)));
        }
        Hook::Sleep(duration) => {
            let left =
                Some((requested? + *duration).since(case.now())).filter(|left| !left.is_zero())?;
            format!("it sleeps for {} more", text::age(left))
        }
        Hook::Http if requested.is_none() => return None,
        Hook::Http if case.pod.began_untraced => {
            "it is an HTTP call, which cannot be told from the shutdown after it without having \
         traced the signal"
                .to_owned()
        }
        Hook::Http => "it is an HTTP call, and no signal has followed it".to_owned(),
    };
    Some((evidence, case.container_culprit(first)))
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn with_hook(hook: Hook) -> Scenario {
        Scenario::at(Gate::Containers, 10)
            .with(|it| it.object().containers[0].pre_stop = Some(hook))
    }

    #[test]
    fn the_hook_still_runs() {
        let node =
            with_hook(Hook::Exec(vec![Name::new("drain")])).exec(Pid(310), WORKER, &["drain"], 10);
        assert_snapshot!(
            node.why()
                .is_waiting(Cause::PrestopHook)
                .blames(CulpritKind::Process, "drain")
        );
    }

    #[test]
    fn a_sleep_counts_until_it_is_over() {
        with_hook(Hook::Sleep(seconds(20)))
            .why()
            .is_waiting(Cause::PrestopHook);
        with_hook(Hook::Sleep(seconds(3)))
            .why()
            .is_waiting(Cause::GracePeriod);
    }
}
