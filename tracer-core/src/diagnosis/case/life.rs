//! Whether a pod is being torn down at all, and what that makes of its findings.

use super::Case;
use crate::diagnosis::history::timeline::Sign;
use crate::model::{Cause, Effect, Finding, Phase, Reason, State};
use crate::node::observation::{ContainerState, Process, RunState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    /// Running, starting, or between restarts.
    Running,
    /// A container is being stopped. Without the API server that may be a restart.
    Stopping,
    /// Being torn down, for a reason that only the API server knows.
    Ending(Option<Reason>),
    /// Being torn down, and its object is gone.
    Orphaned,
}

impl Life {
    pub fn of(case: &Case) -> Self {
        if let Some(pod) = case.api {
            return pod
                .reason()
                .map_or(Self::Running, |reason| Self::Ending(Some(reason)));
        }
        let timeline = &case.pod.timeline;
        let has_cgroup = case.node.survey.cgroups.contains_key(case.uid);
        let is_starting = case
            .runtime_containers(ContainerState::Created)
            .next()
            .is_some();
        // Only a static pod, whose UID is a hash, can start without an object.
        let is_unlisted = case
            .node
            .api
            .pods()
            .is_some_and(|pods| !pods.contains_key(case.uid));
        let is_abandoned = is_unlisted && case.uid.is_uuid();
        let has_stopped = case.is_idle()
            && !is_starting
            // A pod that is starting has its cgroup before anything else.
            && (case.has_run() || !case.strays.is_empty() || ((timeline.sign != Sign::None || is_abandoned) && !has_cgroup));
        if has_stopped || timeline.sign == Sign::Certain || timeline.requested().is_some() {
            return match is_unlisted {
                true => Self::Orphaned,
                false => Self::Ending(None),
            };
        }
        // A first thread that has exited hides whether the others are dying.
        let may_be_dying =
            |process: &&Process| process.is_dying || process.state == RunState::Zombie;
        let is_stopping = !timeline.awaited().is_empty()
            || !case.pod.calls.denied_kills.is_empty()
            || case.workers.iter().chain(&case.sandbox).any(may_be_dying)
            || (case.workers.is_empty() && case.rootfs_mounts().next().is_some())
            || super::hooks::may_run_hook(case);
        if is_stopping {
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

    /// Whether its object stays on purpose, so that nothing can keep it from going.
    pub fn keeps_object(self) -> bool {
        matches!(self.reason(), Some(Reason::Completed | Reason::Evicted))
    }

    /// Whether the finding is in the way of something that is happening, and not
    /// only of a deletion that may come.
    pub fn is_affected_by(self, finding: &Finding) -> bool {
        match self {
            Self::Running => false,
            // The runtime lags behind a container's exit at every restart.
            Self::Stopping => {
                finding.phase <= Phase::Rootfs && finding.cause != Cause::RuntimeMismatch
            }
            Self::Ending(_) | Self::Orphaned => true,
        }
    }
}

impl Case<'_> {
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
            Life::Ending(reason) if self.is_finished() && reason != Some(Reason::Deleted) => {
                State::Done
            }
            Life::Ending(_) => State::TearingDown,
            _ if actual().next().is_some() => State::TearingDown,
            _ => State::Running,
        }
    }

    pub fn never_started(&self) -> bool {
        let would_know = self.api.is_some() || (self.life == Life::Orphaned && self.has_volumes());
        self.life.is_ending() && would_know && !self.has_run()
    }
}
