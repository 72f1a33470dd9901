//! Checks what a log claims of a pod against the node.
//!
//! Any pod can get line breaks into kubelet's log, and with them lines that look like kubelet's
//! own. So a line counts only where the node shows that it can be true.

use tracer_core::model::Gate;
use tracer_core::node::observation::{FailureKind, LogSubject, Operation, Runtime};

use super::PodFacts;
use super::log::volume_of;

/// Whether kubelet or the runtime can be at work on this, by the state of the node alone.
pub fn is_plausible(
    pod: &PodFacts,
    operation: Operation,
    subject: &LogSubject,
    kind: Option<FailureKind>,
) -> bool {
    let (registry, paths, containers) = (&pod.node.registry, &pod.paths, &pod.containers);
    let owner = pod.node.owner_of(subject.container.as_ref());
    let places = Vec::from_iter(subject.path.iter().flat_map(|path| registry.places(path)));
    let is_anothers = owner.is_some_and(|owner| owner != pod.uid)
        || (!places.is_empty() && places.iter().all(|place| place.uid != *pod.uid));
    // kubelet can go on failing over what has gone.
    let has_vanished = kind == Some(FailureKind::NotFound);
    match operation.gate() {
        _ if is_anothers => false,
        Gate::PodWorker | Gate::PreStop => true,
        // A container's id is random, and no other tenant can read it.
        Gate::Containers | Gate::Tasks | Gate::Sandbox if owner.is_some() => true,
        Gate::Containers | Gate::Tasks | Gate::Sandbox => {
            let is_listed = matches!(pod.node.runtime, Runtime::Answered(_));
            (subject.container.is_none() || !is_listed || has_vanished) && is_late_to_stop(pod)
        }
        Gate::Claims => containers.are_idle() && may_have_claims(pod),
        Gate::Volumes => {
            let is_its = volume_of(paths, subject).is_none_or(|name| paths.has_volume(&name));
            !containers.are_up() && (is_its || (has_vanished && !paths.has_volumes()))
        }
        Gate::Cgroup => !paths.has_volumes() && paths.has_cgroup(),
        _ => !containers.are_up(),
    }
}

/// Whether the node shows that a stop has failed: the containers have outlived their grace
/// period, or they have gone and the rest has not.
fn is_late_to_stop(pod: &PodFacts) -> bool {
    if pod.containers.are_up() {
        return pod.grace.is_over && pod.is_deleted();
    }
    // A container that keeps crashing leaves its sandbox up, and nobody stops that.
    !pod.containers.is_sandbox_up() || pod.is_deleted()
}

fn may_have_claims(pod: &PodFacts) -> bool {
    let survey = &pod.node.survey;
    let by_spec = pod.object.map(|pod| !pod.resource_claims.is_empty());
    // A gap may be kubelet's checkpoint of claims.
    survey.claims_of(pod.uid).next().is_some() || by_spec.unwrap_or(!survey.gaps.is_empty())
}
