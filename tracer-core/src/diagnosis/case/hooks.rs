//! Lifecycle hooks.

use super::{Case, container_of};
use crate::model::ContainerId;
use crate::node::observation::{Hook, Process};

/// Whether a process that could be a hook's is running, which only its arguments can settle.
pub fn may_run_hook(case: &Case) -> bool {
    hooks(case).any(|(container, hook)| {
        matches!(hook, Hook::Exec(_)) && visitors(case, container).next().is_some()
    })
}

/// The hook of each container that is alive and has not been signalled.
pub fn hooks<'c>(case: &'c Case) -> impl Iterator<Item = (Option<&'c ContainerId>, &'c Hook)> {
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
        let name = id.and_then(|id| case.node.registry.container_name(id));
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
pub fn visitors<'c>(
    case: &'c Case,
    id: Option<&'c ContainerId>,
) -> impl Iterator<Item = &'c Process> {
    let age = |process: &&Process| (process.started, process.actor.pid);
    let first = members(case, id)
        .min_by_key(age)
        .map(|first| first.actor.pid);
    members(case, id).filter(move |process| {
        Some(process.actor.pid) != first
            && !members(case, id).any(|member| member.actor.pid == process.parent)
    })
}
