//! Whether a pod is being torn down at all, and what that makes of its findings.

use super::Case;
use crate::diagnosis::history::timeline::Sign;
use crate::model::{Effect, Finding, Gate, LogWriter, Reason, State};
use crate::node::observation::{ContainerState, LoggedError, Process, RunState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// It is running or starting, or is between restarts.
    Running,
    /// A container or the sandbox is being stopped. Without the API server that may be a restart.
    Stopping,
    /// It is being torn down, for this reason if a source gives one.
    Ending(Option<Reason>),
    /// It is being torn down, and its object is gone.
    Orphaned,
}

impl Life {
    pub fn of(case: &Case) -> Self {
        if case.uid.is_of_node() {
            return Self::Orphaned;
        }
        if let Some(pod) = case.api {
            let completed = || case.has_run_to_completion().then_some(Reason::Completed);
            return match pod.reason().or_else(completed) {
                Some(reason) => Self::Ending(Some(reason)),
                // An eviction shows in the object only once the sandbox has stopped.
                None if case.has_failing_stop() => Self::Ending(None),
                None => Self::Running,
            };
        }
        if case.has_teardown_evidence() || (case.has_stopped() && !case.may_be_between_sandboxes())
        {
            if case.is_unlisted() {
                return Self::Orphaned;
            }
            return Self::Ending(case.deletion_heard().map(|_| Reason::Deleted));
        }
        if case.is_stopping() {
            Self::Stopping
        } else {
            Self::Running
        }
    }

    pub fn is_ending(self) -> bool {
        matches!(self, Self::Ending(_) | Self::Orphaned)
    }

    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::Ending(reason) => reason,
            Self::Orphaned => Some(Reason::Deleted),
            Self::Running | Self::Stopping => None,
        }
    }

    /// Whether the finding is in the way of something that is happening, and not
    /// only of a deletion that may come.
    pub fn is_affected_by(self, finding: &Finding) -> bool {
        match self {
            Self::Running => false,
            Self::Stopping => {
                finding.gate <= Some(Gate::Tasks) && finding.effect != Effect::BlocksNext
            }
            Self::Ending(_) | Self::Orphaned => true,
        }
    }
}

impl Case<'_> {
    /// Whether it has finished, and its object stays on purpose. That goes at once when it is
    /// deleted, whatever is left on the node.
    pub fn keeps_object(&self) -> bool {
        matches!(
            self.life.reason(),
            Some(Reason::Completed | Reason::Evicted)
        ) && self.has_outcome()
    }

    /// Whether the API server answers, and has no such pod.
    fn is_unlisted(&self) -> bool {
        self.node
            .api
            .pods()
            .is_some_and(|pods| !pods.contains_key(self.uid))
    }

    /// Whether something was traced or logged that only a teardown does.
    fn has_teardown_evidence(&self) -> bool {
        let is_past_sandbox =
            |error: &&LoggedError| (Gate::Claims..=Gate::Cgroup).contains(&error.operation.gate());
        self.pod.timeline.sign == Sign::Certain
            || self.requested().is_some()
            || (self.is_idle() && self.errors.iter().any(is_past_sandbox))
            || self.has_failing_stop()
    }

    /// Whether kubelet keeps failing to stop the sandbox or release its claims, and not in order
    /// to start the pod again.
    fn has_failing_stop(&self) -> bool {
        let is_of_teardown = |error: &&LoggedError| {
            (Gate::Sandbox..=Gate::Claims).contains(&error.operation.gate())
                && error.writer == LogWriter::Kubelet
                && !error.is_for_restart
                && !error.is_of_status
                && !self.has_other_sandbox(error)
        };
        let mut errors = self.errors.iter().copied().filter(is_of_teardown);
        self.workers.is_empty()
            && self.has_run()
            && errors.any(|error| self.is_repeated(error) && self.is_recent(error))
    }

    /// kubelet also stops a live pod's earlier sandboxes, as it collects garbage.
    fn has_other_sandbox(&self, error: &LoggedError) -> bool {
        let running = self.runtime_containers(ContainerState::Running);
        let mut sandboxes = running.filter(|listed| listed.container.is_sandbox);
        let named = error.subject.container.as_ref();
        sandboxes.any(|listed| named.is_some_and(|id| *id != listed.container.id))
    }

    /// Whether the teardown is known, and not only concluded from processes that have gone.
    pub fn is_teardown_certain(&self) -> bool {
        let is_known = self.life.reason().is_some() || self.has_teardown_evidence();
        self.life.is_ending() && is_known && !self.is_teardown_only_logged()
    }

    /// Whether nothing but kubelet's log says that the pod is being torn down.
    pub fn is_teardown_only_logged(&self) -> bool {
        if self.uid.is_of_node() || self.api.is_some_and(|pod| pod.reason().is_some()) {
            return false;
        }
        let registry = &self.node.registry;
        let names_container = |error: &&LoggedError| {
            let id = error.subject.container.as_ref();
            id.is_some_and(|id| registry.container_owner(id) == Some(self.uid))
        };
        let is_seen = self.pod.timeline.sign == Sign::Certain
            || self.pod.timeline.requested().is_some()
            || self.has_run_to_completion()
            || (self.has_stopped() && !self.may_be_between_sandboxes())
            || self.members().any(|member| member.is_dying)
            || self.errors.iter().any(names_container);
        !is_seen
    }

    /// Whether a step for another pod may reach this one: it has nothing left to finish.
    pub fn has_had_its_time(&self) -> bool {
        self.life.is_ending()
            && !self.is_teardown_only_logged()
            && (self.is_idle() || self.is_past_grace())
    }

    /// Whether the pod is deleted, and nothing shows that kubelet has begun to stop it.
    pub fn is_deletion_unheard(&self) -> bool {
        let has_begun = self.deletion_heard().is_some()
            || self.pod.timeline.has_been_signalled()
            || self.members().any(|member| member.is_dying);
        self.gate == Some(Gate::Containers)
            && self.api.is_some_and(|pod| pod.deletion.is_some())
            && !has_begun
    }

    fn has_cgroup(&self) -> bool {
        self.node.survey.cgroups.contains_key(self.uid)
    }

    /// Whether it has no process, and is not merely starting.
    fn has_stopped(&self) -> bool {
        if !self.is_idle()
            || self
                .runtime_containers(ContainerState::Created)
                .next()
                .is_some()
        {
            return false;
        }
        // Only a static pod, whose UID is a hash, can start without an object.
        let is_abandoned = self.is_unlisted() && self.uid.is_uuid();
        // A pod that is starting has its cgroup before anything else.
        let has_given_up =
            (self.pod.timeline.sign != Sign::None || is_abandoned) && !self.has_cgroup();
        self.has_run() || !self.strays.is_empty() || has_given_up
    }

    /// A live pod whose sandbox has died has no process either, until kubelet makes another.
    /// kubelet keeps its exited containers meanwhile, and removes those of a deleted pod.
    fn may_be_between_sandboxes(&self) -> bool {
        if self.api.is_some() || !self.is_idle() {
            return false;
        }
        let mut stopped = self.runtime_containers(ContainerState::Stopped);
        let is_deleted = self.is_unlisted() && self.uid.is_uuid();
        let keeps_everything = self.has_cgroup()
            && self.strays.is_empty()
            && (self.has_volumes() || self.keeps_network());
        !is_deleted && keeps_everything && stopped.any(|listed| !listed.container.is_sandbox)
    }

    fn is_stopping(&self) -> bool {
        // A first thread that has exited hides whether the others are dying.
        let may_be_dying =
            |process: &Process| process.is_dying || process.state == RunState::Zombie;
        let has_exited_container = self.workers.is_empty() && self.rootfs_mounts().next().is_some();
        self.pod.timeline.is_stopping()
            || !self.pod.calls.denied_kills.is_empty()
            || self.members().any(may_be_dying)
            || has_exited_container
            || self.may_run_prestop_hook()
    }

    pub fn state(&self, findings: &[Finding]) -> State {
        let actual = || {
            findings
                .iter()
                .filter(|finding| self.life.is_affected_by(finding))
        };
        let is_blocked = actual().any(|finding| finding.effect == Effect::Blocks);
        match self.life {
            Life::Orphaned if self.is_finished() && findings.is_empty() => State::Done,
            Life::Orphaned => State::Leftover,
            _ if is_blocked => State::Stuck,
            Life::Ending(_)
                if self.is_finished() && self.gate.is_none_or(|gate| gate == Gate::Cleanup) =>
            {
                State::Done
            }
            Life::Ending(_) => State::TearingDown,
            _ if actual().next().is_some() => State::TearingDown,
            _ => State::Running,
        }
    }

    pub fn never_started(&self) -> bool {
        let would_know =
            self.api.is_some() || (self.life == Life::Orphaned && !self.volumes().is_empty());
        self.life.is_ending() && would_know && !self.has_run()
    }
}
