//! Checks what a log claims of a pod against the node.
//!
//! Any pod can get line breaks into kubelet's log, and with them lines that look like kubelet's
//! own. So a line counts only where the node shows that it can be true.

use super::Case;
use crate::diagnosis::thresholds::{ERROR_PERSISTS, REACTION_TIME};
use crate::model::Gate;
use crate::node::observation::{ContainerState, FailureKind, LogSubject, Operation, Runtime};

impl Case<'_> {
    /// Whether kubelet or the runtime can be at work on this, by the state of the node alone.
    pub(super) fn is_plausible(
        &self,
        operation: Operation,
        subject: &LogSubject,
        kind: Option<FailureKind>,
    ) -> bool {
        let registry = &self.node.registry;
        let owner = subject
            .container
            .as_ref()
            .and_then(|id| registry.container_owner(id));
        let places = subject
            .path
            .as_ref()
            .map(|path| registry.places(path))
            .unwrap_or_default();
        let is_anothers = owner.is_some_and(|owner| owner != self.uid)
            || (!places.is_empty() && places.iter().all(|place| place.uid != *self.uid));
        if is_anothers {
            return false;
        }
        // kubelet can go on failing over what has gone.
        let has_vanished = kind == Some(FailureKind::NotFound);
        match operation.gate() {
            Gate::PodWorker | Gate::PreStop => true,
            // A container's id is random, and no other tenant can read it.
            Gate::Containers | Gate::Tasks | Gate::Sandbox if owner.is_some() => true,
            Gate::Containers | Gate::Tasks | Gate::Sandbox => {
                let is_listed = matches!(self.node.runtime, Runtime::Answered(_));
                (subject.container.is_none() || !is_listed || has_vanished)
                    && self.is_late_to_stop()
            }
            Gate::Claims => self.is_idle() && self.may_have_claims(),
            Gate::Volumes => {
                let volume = self.volume_of(subject);
                let is_its = volume.is_none_or(|name| self.has_volume(&name));
                self.has_no_container() && (is_its || (has_vanished && !self.has_volumes()))
            }
            Gate::Cgroup => !self.has_volumes() && self.node.survey.cgroups.contains_key(self.uid),
            _ => self.has_no_container(),
        }
    }

    fn has_no_container(&self) -> bool {
        self.workers.is_empty() && self.sandboxed_containers().next().is_none()
    }

    /// Whether the node shows that a stop has failed: the containers have outlived their grace
    /// period, or they have gone and the rest has not.
    fn is_late_to_stop(&self) -> bool {
        if !self.has_no_container() {
            return self.is_past_grace() && self.pod.timeline.requested().is_some();
        }
        // A container that keeps crashing leaves its sandbox up, and nobody stops that.
        let is_sandbox_up = !self.sandbox.is_empty()
            || self
                .runtime_containers(ContainerState::Running)
                .any(|it| it.container.is_sandbox);
        !is_sandbox_up || self.api.is_some_and(|pod| pod.deletion.is_some())
    }

    fn may_have_claims(&self) -> bool {
        self.prepared_claims().next().is_some()
            || self.api.is_some_and(|pod| !pod.resource_claims.is_empty())
            || (self.api.is_none() && !self.node.survey.gaps.is_empty())
    }

    /// Whether the pod has been at its gate for longer than a healthy teardown is, by any clock
    /// but the log's.
    pub fn is_late(&self) -> bool {
        match self.gate {
            Some(gate) if gate <= Gate::Containers && !self.has_no_container() => self
                .grace_end()
                .is_some_and(|end| self.now().since(end) > REACTION_TIME),
            _ => self.has_been_at_gate(),
        }
    }

    pub fn has_been_at_gate(&self) -> bool {
        let arrival = self.arrival().max(self.pod.timeline.requested());
        arrival.is_none_or(|at| self.now().since(at) >= ERROR_PERSISTS)
    }
}
