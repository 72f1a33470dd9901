//! Which failures and operations in the ledger nothing has overtaken.

use super::calendar::Calendar;
use super::fact::About;
use super::ledger::{Attempts, Failures, Ledger, SECOND, When};
use crate::model::{Gate, LogWriter};
use crate::node::observation::Operation::{self, *};

/// A ticket quotes an error once and goes on hours later. A whole log has more lines between.
const MESSAGES_IN_A_WHOLE_LOG: u64 = 50;

/// How long after a failure its owner has certainly tried again. Success is often not logged.
fn longest_pause(operation: Operation, error: &str) -> i64 {
    SECOND
        * match operation {
            // kubelet relists every second, unless the call hangs until its two minutes are over.
            ReachRuntime if error.contains("Deadline") => 300,
            ReachRuntime => 15,
            // The Lease and the status are sent every ten seconds, and housekeeping runs every two.
            ReachApiServer | UpdateStatus | DeletePod | RemoveOrphan => 60,
            // containerd backs off to five minutes, and a stop takes a grace period and two timeouts.
            _ => 1800,
        }
}

pub struct Standing<'a> {
    pub ledger: &'a Ledger,
    pub calendar: &'a Calendar,
    /// For a log that is read up to the present.
    pub now: Option<i64>,
}

impl Standing<'_> {
    pub fn is_open(&self, attempts: &Attempts) -> bool {
        if attempts.failures.is_none() && attempts.unanswered(self.calendar).is_none() {
            return false;
        }
        let about = self.ledger.joined(&attempts.about);
        self.failures(attempts, &about).is_some() || self.pending(attempts, &about).is_some()
    }

    pub fn failures<'b>(&self, attempts: &'b Attempts, about: &About) -> Option<&'b Failures> {
        let run = attempts.failures.as_deref()?;
        let is_over = self.is_later(attempts.succeeded, run.last)
            || self.is_overtaken(attempts.operation, about, run.last)
            || self.has_lapsed(attempts, run);
        (!is_over).then_some(run)
    }

    pub fn pending(&self, attempts: &Attempts, about: &About) -> Option<When> {
        let started = attempts.unanswered(self.calendar)?;
        let has_died_with_kubelet = started.writer == LogWriter::Kubelet
            && self.is_later(self.ledger.kubelet_started, started);
        (!has_died_with_kubelet && !self.is_overtaken(attempts.operation, about, started))
            .then_some(started)
    }

    fn is_later(&self, fact: Option<When>, than: When) -> bool {
        fact.is_some_and(|fact| fact.order(self.calendar) > than.order(self.calendar))
    }

    fn is_overtaken(&self, operation: Operation, about: &About, when: When) -> bool {
        let volume = self.ledger.volume(about);
        if volume.is_some_and(|volume| {
            self.is_later(volume.detached, when)
                || (operation == UnstageVolume && self.is_later(volume.wanted, when))
        }) {
            return true;
        }
        let implying: &[Operation] = match operation {
            PreStopHook | StopContainer => &[StopContainer, StopSandbox, PruneContainer],
            RemoveContainer => &[StopContainer, StopSandbox, PruneContainer],
            StopSandbox => &[PruneContainer],
            _ => &[],
        };
        let has_succeeded = |other: &Operation| {
            self.is_later(
                self.ledger
                    .attempts(*other, about)
                    .and_then(|other| other.succeeded),
                when,
            )
        };
        (about.container.is_some() && implying.iter().any(has_succeeded))
            || self.has_pod_moved_on(operation, about, when)
    }

    fn has_pod_moved_on(&self, operation: Operation, about: &About, when: When) -> bool {
        let Some(pod) = self.ledger.pod(about) else {
            return false;
        };
        // The garbage collector goes on with a pod's containers after the pod has gone.
        let gate = if operation == PruneContainer {
            Gate::Cleanup
        } else {
            operation.gate()
        };
        let has_passed = pod
            .passed
            .is_some_and(|(passed, at)| passed >= gate && self.is_later(Some(at), when));
        // A forced deletion removes the object, and leaves a volume as it was.
        let outlives_object = matches!(operation, UnmountVolume | RemoveOrphan);
        has_passed || (!outlives_object && self.is_later(pod.removed, when))
    }

    fn has_lapsed(&self, attempts: &Attempts, run: &Failures) -> bool {
        let due = run
            .last
            .instant(self.calendar)
            .saturating_add(longest_pause(attempts.operation, &run.error));
        if !run.last.is_dated || attempts.unanswered(self.calendar).is_some() {
            return false;
        }
        if let Some(now) = self.now {
            return now > due;
        }
        let Some(end) = self
            .ledger
            .extents
            .get(&run.last.writer)
            .and_then(|extent| extent.last)
        else {
            return false;
        };
        let is_of_node = matches!(attempts.operation, ReachApiServer | ReachRuntime);
        let is_whole = end.position.abs_diff(run.last.position) >= MESSAGES_IN_A_WHOLE_LOG;
        end.instant(self.calendar) > due && (is_of_node || is_whole)
    }
}
