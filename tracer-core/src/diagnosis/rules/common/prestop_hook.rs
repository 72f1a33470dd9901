//! A preStop hook still runs, so its container has not had SIGTERM yet.

use std::time::Duration;

use super::grace_period::{self, LENIENCE};
use crate::diagnosis::case::Case;
use crate::diagnosis::case::hooks::{hooks, visitors};
use crate::model::{
    Cause, ContainerId, Debounce, Effect, Finding, Name, Nanoseconds, NextStep, Phase, text,
};
use crate::node::observation::Hook;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let deadline = grace_period::deadline(case);
    if deadline.is_some_and(|deadline| case.now().since(deadline) > LENIENCE) {
        return Vec::new();
    }
    let findings = hooks(case).filter_map(|(container, hook)| {
        let (what, fix) = running(case, container, hook)?;
        let left = deadline.map(|deadline| deadline.since(case.now()));
        let summary = format!(
            "the preStop hook of {} is still running{}",
            case.container_label(container),
            left.map_or(String::new(), |left| format!(
                "; {} of the grace period left",
                text::age(left)
            )),
        );
        let mut finding = Finding::new(Cause::PrestopHook, Phase::Containers, summary, fix)
            .about(case.container_label(container))
            .effect(Effect::Delays)
            .debounce(Debounce::Idle)
            .evidence([what]);
        finding.grace_left = left.map(Nanoseconds);
        Some(finding)
    });
    findings.collect()
}

fn joined(words: &[Name]) -> String {
    words
        .iter()
        .map(Name::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The evidence that the hook runs, and the way to cut it short.
fn running(
    case: &Case,
    container: Option<&ContainerId>,
    hook: &Hook,
) -> Option<(String, NextStep)> {
    let requested = case.pod.timeline.requested();
    let wait = || {
        NextStep::new(
            "wait: SIGTERM follows the hook, and SIGKILL the grace period; the pod's events tell if it fails",
            case.describe_pod(),
        )
    };
    match hook {
        Hook::Exec(command) => {
            let command = joined(command);
            let process = visitors(case, container).find(|visitor| {
                // A shell replaces itself with its last command.
                let arguments = case
                    .node
                    .inspection
                    .arguments
                    .get(&visitor.actor.pid)
                    .map(|words| joined(words));
                arguments
                    .is_some_and(|arguments| !arguments.is_empty() && command.ends_with(&arguments))
                    || requested.is_some_and(|requested| {
                        visitor.started + Duration::from_millis(20) >= requested
                    })
            })?;
            let age = text::age(case.now().since(process.started));
            let fix = NextStep::new(
                "wait, or end the hook, upon which kubelet sends SIGTERM",
                case.kill(process.actor.pid),
            );
            Some((
                format!("{} has run for {age}: {command}", process.actor),
                fix,
            ))
        }
        Hook::Sleep(duration) => {
            let left = (requested? + *duration).since(case.now());
            (!left.is_zero()).then(|| (format!("it sleeps for {} more", text::age(left)), wait()))
        }
        Hook::Http => {
            let what = match case.pod.began_untraced {
                true => {
                    "it is an HTTP call, which cannot be told from the shutdown after it without having traced the signal"
                }
                false => "it is an HTTP call, and no SIGTERM has followed it",
            };
            requested.map(|_| (what.to_owned(), wait()))
        }
    }
}
