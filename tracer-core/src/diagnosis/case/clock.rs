//! How long a pod has waited, and when it is overdue.
//!
//! Where sources leave room, the later time is taken, so that no pod is called stuck too soon.

use std::time::Duration;

use jiff::Timestamp;

use super::{Case, Life};
use crate::diagnosis::history::calls::Failure;
use crate::diagnosis::thresholds::{
    CALL_TIMEOUT, DEFAULT_GRACE, OVERDUE, REACTION_TIME, SLOW_NODE_WAIT, SYNC_RETRY,
    TIMESTAMP_SLACK,
};
use crate::model::{Effect, Gate, LogWriter, Moment};
use crate::node::observation::{FailureKind, Process};

impl Case<'_> {
    pub fn moment_of(&self, time: Timestamp) -> Moment {
        self.node.survey.clock.moment_of(time)
    }

    /// When the pod was deleted, by the API server or else by kubelet's log.
    pub fn requested(&self) -> Option<Moment> {
        self.pod
            .timeline
            .requested()
            .or_else(|| self.deletion_heard())
    }

    fn grace(&self) -> Option<Duration> {
        let by_api = self
            .api
            .and_then(|pod| pod.deletion)
            .map(|deletion| deletion.grace);
        let by_runtime = || self.containers.iter().find_map(|listed| listed.grace);
        // A later, shorter deletion does not cut short a stop that is under way.
        by_api.max(by_runtime().filter(|_| by_api.is_none_or(|grace| grace.is_zero())))
    }

    /// When the grace period ends as it was first granted.
    pub fn deadline(&self) -> Option<Moment> {
        let exact = self
            .requested()
            .zip(self.grace())
            .map(|(at, grace)| at + grace);
        let Some(deletion) = self
            .api
            .and_then(|pod| pod.deletion)
            .filter(|it| !it.grace.is_zero())
        else {
            return exact;
        };
        // The timestamp is rounded down, while a request that was seen is exact.
        let rounded = self.moment_of(deletion.deadline);
        Some(exact.map_or(rounded, |exact| {
            exact.clamp(rounded, rounded + TIMESTAMP_SLACK)
        }))
    }

    /// When SIGKILL is due. The grace period runs from when kubelet begins the stop, and so begins
    /// anew when kubelet or the runtime restarts ([source]).
    ///
    /// [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/kubelet/kuberuntime/kuberuntime_container.go#L762
    pub fn grace_end(&self) -> Option<Moment> {
        let signalled = self.pod.timeline.awaited().values().min().copied();
        // A preStop hook comes before the signal, and uses up part of the period.
        let signalled = signalled.filter(|_| self.deadline().is_none() || !self.has_prestop_hook());
        let first = self.requested().or(signalled);
        let latest = first.and(
            self.last_restart()
                .max(signalled)
                .max(self.deletion_heard()),
        );
        let extended = latest.zip(self.grace()).map(|(at, grace)| at + grace);
        self.deadline().max(extended)
    }

    /// Whether the grace period is over, and kubelet has had time to act on that.
    pub fn is_past_grace(&self) -> bool {
        self.grace_end()
            .is_some_and(|end| self.now().since(end) > REACTION_TIME)
    }

    /// Signals from before this would have been followed by SIGKILL, had the runtime sent them.
    pub fn oldest_stop_signal(&self) -> Moment {
        self.now() - self.grace().unwrap_or(DEFAULT_GRACE) - REACTION_TIME
    }

    fn last_restart(&self) -> Option<Moment> {
        let started = |process: Option<&Process>| process.map(|process| process.started);
        started(self.kubelet()).max(started(self.runtime_process()))
    }

    /// The last step that is known to have succeeded since the containers were told to stop.
    fn last_progress(&self) -> Option<Moment> {
        let traced = self
            .pod
            .timeline
            .progress
            .filter(|at| Some(*at) > self.requested());
        traced.max(self.arrival())
    }

    /// When the pod reached its gate, if a scan, the API server or the runtime shows that.
    pub(super) fn arrival(&self) -> Option<Moment> {
        let sighting = self.pod.gate.filter(|seen| Some(seen.gate) == self.gate);
        let reached = match sighting {
            Some(seen) => seen.has_known_start.then_some(seen.first_seen),
            None => self.pod.gate.map(|_| self.now()),
        };
        let exits = self
            .containers
            .iter()
            .filter_map(|listed| listed.finished_at);
        // Neither says when a container exited that the runtime still lists as running.
        let reported = match self.api {
            Some(pod) if self.has_outcome() => pod.status_changed,
            _ if self.gate > Some(Gate::Tasks) => exits.max(),
            _ => None,
        };
        reached.max(reported.map(|time| self.moment_of(time)))
    }

    /// When the pod reached its gate, if any source says.
    pub fn gate_since(&self) -> Option<Moment> {
        let signalled = || self.pod.timeline.awaited().values().min().copied();
        if self.gate <= Some(Gate::Containers) {
            return self.requested().or_else(signalled);
        }
        let first_error = || self.errors.iter().filter_map(|error| error.first).min();
        let since = self.last_progress().max(self.requested());
        since.or_else(|| first_error().map(|time| self.moment_of(time)))
    }

    /// Since when something should have happened, and nothing has.
    fn silent_since(&self) -> Moment {
        let since = if self.gate <= Some(Gate::Containers) {
            self.deadline().or_else(|| self.grace_end())
        } else if self.last_progress().is_some() {
            self.gate_since()
        } else {
            // The containers may have taken all of the grace period.
            self.gate_since().max(self.deadline())
        };
        since
            .or(self.pod.gate.map(|seen| seen.first_seen))
            .unwrap_or(self.now())
    }

    /// How long to wait on this node for what takes `usual` on a healthy one.
    fn allowance(&self, usual: Duration) -> Duration {
        if self.node.is_slow {
            usual.max(SLOW_NODE_WAIT)
        } else {
            usual
        }
    }

    /// Whether something that began at `start` has taken longer than it may.
    pub fn has_lasted(&self, start: Moment, usual: Duration) -> bool {
        self.now().since(start) >= self.allowance(usual)
    }

    /// Whether the pod has made no progress for this long, its grace period apart.
    pub fn has_waited(&self, usual: Duration) -> bool {
        self.life != Life::Running && self.has_lasted(self.silent_since(), usual)
    }

    /// When silence alone will make the pod stuck. `None` if it is not certainly being torn down.
    pub fn overdue_at(&self) -> Option<Moment> {
        // A restart abandons the calls that were under way, and resets every back-off.
        let restarted = if self.gate <= Some(Gate::Containers) {
            self.grace_end().max(self.last_restart())
        } else {
            self.last_restart()
        };
        let since = restarted.map_or(self.silent_since(), |at| at.max(self.silent_since()));
        // While the API server is away, the object may have gone unnoticed.
        let is_unverifiable = self.gate >= Some(Gate::ApiServer)
            && self.api.is_some()
            && self.node.api.pods().is_none();
        let overdue = since + self.allowance(OVERDUE);
        let after_retry = self.next_retry().map(|at| at + REACTION_TIME);
        (self.is_teardown_certain() && !is_unverifiable)
            .then(|| after_retry.map_or(overdue, |at| at.max(overdue)))
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue_at().is_some_and(|at| self.now() >= at)
    }

    /// The effect of something that is only a fault if it goes on for too long.
    pub fn effect_of_silence(&self) -> Effect {
        if self.is_overdue() {
            Effect::Blocks
        } else {
            Effect::Delays
        }
    }

    /// When kubelet's back-off after a failure on a volume ends. It may just have ended.
    fn next_retry(&self) -> Option<Moment> {
        let answered = self
            .errors
            .iter()
            .filter(|error| error.kind != FailureKind::Timeout);
        let logged = answered
            .filter_map(|error| error.retry_at)
            .map(|time| self.moment_of(time));
        let traced = self
            .pod
            .calls
            .failures
            .values()
            .filter_map(Failure::next_attempt);
        logged
            .chain(traced)
            .filter(|at| *at + REACTION_TIME > self.now())
            .min()
    }

    /// When the gate's owner is due to act next.
    pub fn next_attempt(&self) -> Option<Moment> {
        let after = |time: Option<Timestamp>, wait| time.map(|time| self.moment_of(time) + wait);
        let of_kubelet = self
            .errors
            .iter()
            .filter(|error| error.writer == LogWriter::Kubelet);
        let retries = of_kubelet.filter_map(|error| {
            after(error.retry_at, Duration::ZERO).or(after(error.last, SYNC_RETRY))
        });
        let timeouts = self
            .pending()
            .filter_map(|pending| after(pending.started, CALL_TIMEOUT));
        let sigkill = self
            .grace_end()
            .filter(|_| self.gate <= Some(Gate::Containers));
        let is_ahead = |at: &Moment| *at > self.now();
        let retry = retries
            .chain(self.next_retry())
            .chain(sigkill)
            .filter(is_ahead)
            .min();
        retry.or_else(|| timeouts.filter(is_ahead).min())
    }
}
