//! A preStop hook still runs, so its container has not had SIGTERM yet.

use std::time::Duration;

use super::grace_period::{self, LENIENCE};
use crate::case::{Case, container_of};
use crate::finding::{Cause, Effect, Finding, Fix, Patience};
use crate::id::{ContainerId, Name};
use crate::observation::{Hook, Process};
use crate::text;
use crate::time::Nanoseconds;
use crate::verdict::Phase;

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
            .patience(Patience::Idle)
            .evidence([what]);
        finding.grace_left = left.map(Nanoseconds);
        Some(finding)
    });
    findings.collect()
}

/// Whether a process that could be a hook's is running, which only its arguments can settle.
pub fn may_run_hook(case: &Case) -> bool {
    hooks(case).any(|(container, hook)| {
        matches!(hook, Hook::Exec(_)) && visitors(case, container).next().is_some()
    })
}

/// The hook of each container that is alive and has not been signalled.
fn hooks<'c>(case: &'c Case) -> impl Iterator<Item = (Option<&'c ContainerId>, &'c Hook)> {
    let mut containers: Vec<_> = case
        .workers
        .iter()
        .map(|worker| container_of(worker))
        .collect();
    containers.sort();
    containers.dedup();
    containers.into_iter().filter_map(|id| {
        let awaited = case.pod.timeline.awaited();
        if members(case, id)
            .any(|member| member.is_dying || awaited.contains_key(&member.actor.pid))
        {
            return None;
        }
        let name = id.and_then(|id| case.node.directory.container_name(id));
        let specs = case.api.map_or(&[][..], |pod| &pod.containers);
        let by_api = specs
            .iter()
            .find(|spec| name.map_or(specs.len() == 1, |name| *name == spec.name));
        let by_runtime = case
            .containers
            .iter()
            .find(|listed| Some(&listed.container.id) == id);
        let hook = by_api.and_then(|spec| spec.pre_stop.as_ref());
        Some((
            id,
            hook.or(by_runtime.and_then(|listed| listed.pre_stop.as_ref()))?,
        ))
    })
}

fn members<'c>(case: &'c Case, id: Option<&'c ContainerId>) -> impl Iterator<Item = &'c Process> {
    case.workers
        .iter()
        .copied()
        .filter(move |worker| container_of(worker) == id)
}

/// The processes that were started in a container from outside, after its first.
fn visitors<'c>(case: &'c Case, id: Option<&'c ContainerId>) -> impl Iterator<Item = &'c Process> {
    let age = |process: &&Process| (process.started, process.actor.pid);
    let first = members(case, id)
        .min_by_key(age)
        .map(|first| first.actor.pid);
    members(case, id).filter(move |process| {
        Some(process.actor.pid) != first
            && !members(case, id).any(|member| member.actor.pid == process.parent)
    })
}

fn joined(words: &[Name]) -> String {
    words
        .iter()
        .map(Name::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The evidence that the hook runs, and the way to cut it short.
fn running(case: &Case, container: Option<&ContainerId>, hook: &Hook) -> Option<(String, Fix)> {
    let requested = case.pod.timeline.requested();
    let wait = || {
        Fix::new(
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
            let fix = Fix::new(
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
            let what = match case.pod.began_unseen {
                true => {
                    "it is an HTTP call, which cannot be told from the shutdown after it without having traced the signal"
                }
                false => "it is an HTTP call, and no SIGTERM has followed it",
            };
            requested.map(|_| (what.to_owned(), wait()))
        }
    }
}
