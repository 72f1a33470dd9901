//! What kubelet's and the runtime's logs say of one pod, and whether that still holds.

use jiff::Timestamp;

use super::Case;
use crate::diagnosis::thresholds::{ERROR_IS_RECENT, ERROR_PERSISTS, OVERDUE, TIMESTAMP_SLACK};
use crate::model::{Effect, Gate, LogQuote, LogWriter, Moment, Name, text};
use crate::node::layout::{Area, Place};
use crate::node::observation::{
    ErrorLine, FailureKind, LogSubject, LoggedError, Operation, PendingOperation, StagedVolume,
};

impl<'a> Case<'a> {
    fn is_subject(&self, subject: &LogSubject, at: Option<Timestamp>) -> bool {
        if let Some(uid) = &subject.uid {
            return uid == self.uid;
        }
        if let Some(owner) = subject
            .container
            .as_ref()
            .and_then(|id| self.node.registry.container_owner(id))
        {
            return owner == self.uid;
        }
        // An earlier pod may have had the same name.
        let is_since_deletion = || {
            let times = self.pod.timeline.requested().zip(at);
            times.is_some_and(|(requested, at)| self.moment_of(at) + TIMESTAMP_SLACK >= requested)
        };
        subject.pod.as_ref().is_some_and(|name| {
            self.api.is_some_and(|pod| pod.name == *name) && is_since_deletion()
        })
    }

    /// Whether a line was written by the kubelet or runtime that runs now. A restart makes
    /// either try everything again at once.
    fn is_since_restart(&self, writer: LogWriter, time: Option<Timestamp>) -> bool {
        let process = match writer {
            LogWriter::Kubelet => self.kubelet(),
            _ => self.runtime_process(),
        };
        process
            .zip(time)
            .is_none_or(|(process, time)| self.moment_of(time) + TIMESTAMP_SLACK >= process.started)
    }

    /// Whether the operation would have been logged again by now, if it still failed.
    fn has_lapsed(&self, error: &LoggedError) -> bool {
        let due = error
            .retry_at
            .or(error.last)
            .map(|time| self.moment_of(time));
        let wait = if error.kind == FailureKind::Timeout {
            OVERDUE * 2
        } else {
            OVERDUE
        };
        due.is_some_and(|due| self.now().since(due) > wait)
            || !self.is_since_restart(error.writer, error.last)
    }

    /// The errors of the whole node that may still hold.
    pub fn node_errors(&self) -> impl Iterator<Item = &'a LoggedError> {
        self.node
            .logs
            .errors
            .iter()
            .filter(|error| !self.has_lapsed(error))
    }

    pub(super) fn recent_errors(&self) -> Vec<&'a LoggedError> {
        let all = self.node.logs.errors.iter();
        let own = all.filter(|error| self.is_subject(&error.subject, error.last));
        // A failed restart is no failed teardown, once the pod has been deleted.
        let is_deleted = self.api.is_some_and(|pod| pod.deletion.is_some());
        own.filter(|error| !self.has_lapsed(error))
            .filter(|error| !(is_deleted && error.is_for_restart))
            .filter(|error| self.is_plausible(error.operation, &error.subject, Some(error.kind)))
            .collect()
    }

    /// Nothing is logged at the usual verbosity when a retry succeeds, but the pod moves on.
    pub(super) fn drop_errors_of_passed_gates(&mut self) {
        let gate = self.gate;
        self.errors.retain(|error| {
            // One request to the runtime goes through several gates.
            let last_gate = error.operation.gate().max(Gate::Sandbox);
            // kubelet can go on failing over what has gone.
            error.kind == FailureKind::NotFound || gate.is_some_and(|gate| gate <= last_gate)
        });
    }

    pub fn errors_of(&self, operation: Operation) -> impl Iterator<Item = &'a LoggedError> {
        self.errors
            .iter()
            .copied()
            .filter(move |error| error.operation == operation)
    }

    /// The name of the directory of the volume that a line is about. A line about a CSI volume
    /// may have only its handle.
    pub fn volume_of(&self, subject: &LogSubject) -> Option<Name> {
        let by_handle = || {
            let (area, ..) = self
                .csi_volumes()
                .find(|(_, _, csi)| Some(&csi.handle) == subject.volume_handle.as_ref())?;
            area.volume_name().cloned()
        };
        let by_path = || {
            self.place(subject.path.as_ref()?)?
                .area
                .volume_name()
                .cloned()
        };
        by_handle()
            .or_else(by_path)
            .or_else(|| subject.volume.clone())
    }

    /// The failure to tear down the named volume.
    pub fn volume_error(&self, volume: &Name) -> Option<&'a LoggedError> {
        let errors = self.errors_of(Operation::UnmountVolume);
        errors
            .filter(|error| self.volume_of(&error.subject).as_ref() == Some(volume))
            .max_by_key(|error| error.last)
    }

    /// kubelet's failure to unstage a volume. It logs no pod with that.
    pub fn unstage_error(&self, staged: &StagedVolume) -> Option<&'a LoggedError> {
        let errors = self
            .node_errors()
            .filter(|error| error.operation == Operation::UnstageVolume);
        errors
            .filter(|error| is_about(staged, &error.subject))
            .max_by_key(|error| error.last)
    }

    pub fn pending_unstage(&self, staged: &StagedVolume) -> Option<&'a PendingOperation> {
        self.node_pending().find(|pending| {
            pending.operation == Operation::UnstageVolume && is_about(staged, &pending.subject)
        })
    }

    /// The logged failure that an obstacle in this place would cause.
    pub fn quote_for(&self, place: &Place) -> Option<LogQuote> {
        let error = match (&place.area, place.area.volume_name()) {
            (_, Some(volume)) => self.volume_error(volume),
            (Area::Cgroup, _) => self.errors_of(Operation::RemoveCgroup).next(),
            _ => self.errors.iter().copied().find(|error| {
                error
                    .subject
                    .path
                    .as_ref()
                    .is_some_and(|path| path.is_within(&place.top))
            }),
        };
        error.map(LoggedError::quote)
    }

    /// Whether podhold would see the obstacle that an error speaks of, and so can tell that it has
    /// gone if no rule finds it. kubelet may wait for two minutes before it notices.
    pub fn has_obstacle_gone(&self, error: &LoggedError) -> bool {
        let path = error.subject.path.as_ref();
        let is_served = self.mounts.iter().any(|own| {
            own.mount.has_server() && path.is_none_or(|path| path.is_within(&own.mount.point))
        });
        let is_on_volume = error.operation == Operation::UnmountVolume;
        let is_own_path = path.is_some_and(|path| self.place(path).is_some());
        match error.kind {
            FailureKind::Busy => is_on_volume || is_own_path,
            FailureKind::Denied | FailureKind::NotEmpty | FailureKind::Disconnected => {
                is_on_volume && !is_served
            }
            FailureKind::ReadOnly | FailureKind::NoSpace => {
                is_on_volume && !is_served && !self.node.survey.disks.is_empty()
            }
            _ => false,
        }
    }

    /// Whether a driver has started since it gave this error, so that the next attempt may succeed.
    pub fn has_driver_restarted(&self, driver: &Name, error: &LoggedError) -> bool {
        let times = self.driver_process(driver).zip(error.last);
        times.is_some_and(|(process, last)| process.started > self.moment_of(last))
    }

    /// Whether it was logged within the time in which its operation is repeated.
    pub fn is_recent(&self, error: &LoggedError) -> bool {
        error
            .last
            .is_some_and(|time| self.now().since(self.moment_of(time)) <= ERROR_IS_RECENT)
    }

    /// Whether it has been repeated for longer than a healthy teardown's errors are.
    pub fn persists(&self, error: &LoggedError) -> bool {
        self.is_repeated(error) && self.has_been_at_gate()
    }

    pub(super) fn is_repeated(&self, error: &LoggedError) -> bool {
        let has_lasted = |first| self.now().since(self.moment_of(first)) >= ERROR_PERSISTS;
        error.count > 1 && error.first.is_some_and(has_lasted)
    }

    /// The evidence for a finding that rests on a logged error alone.
    pub fn describe_run(&self, error: &LoggedError) -> String {
        let age = error
            .first
            .map(|first| text::age(self.now().since(self.moment_of(first))));
        match age.filter(|_| error.count > 1) {
            Some(age) => format!("every attempt of the last {age} has failed"),
            None => "one attempt has failed, and the next may succeed".to_owned(),
        }
    }

    /// An error that repeats blocks at once. A timeout is only silence.
    pub fn effect_of_error(&self, error: &LoggedError) -> Effect {
        if self.persists(error) && error.kind != FailureKind::Timeout {
            Effect::Blocks
        } else {
            self.effect_of_silence()
        }
    }

    /// The operations on the node that have been started, and have no result yet.
    pub fn node_pending(&self) -> impl Iterator<Item = &'a PendingOperation> {
        let pending = self.node.logs.pending.iter();
        pending.filter(|pending| self.is_since_restart(LogWriter::Kubelet, pending.started))
    }

    pub fn pending(&self) -> impl Iterator<Item = &'a PendingOperation> {
        self.node_pending()
            .filter(|pending| self.is_subject(&pending.subject, pending.started))
            .filter(|pending| self.is_plausible(pending.operation, &pending.subject, None))
    }

    /// When kubelet logged that it had heard of the deletion.
    pub fn deletion_heard(&self) -> Option<Moment> {
        let heard = self.moment_of(*self.node.logs.deletions_heard.get(self.uid)?);
        // The deletion of a mirror pod does nothing to the static pod. And the line has only the
        // pod's name, which a pod that started later may have taken over.
        let is_successor = self
            .sandbox
            .iter()
            .any(|process| process.started > heard + TIMESTAMP_SLACK);
        (self.uid.is_uuid() && !is_successor).then_some(heard)
    }

    /// The error lines that name the pod, whether or not podhold knows their wording.
    fn error_lines(&self) -> impl Iterator<Item = &'a ErrorLine> {
        let since = self.requested().unwrap_or(Moment::default());
        let lines = self.node.logs.error_lines.iter();
        lines.filter(move |line| {
            let time = line.last.map(|time| self.moment_of(time) + TIMESTAMP_SLACK);
            self.is_subject(&line.subject, line.last) && time.is_none_or(|time| time >= since)
        })
    }

    /// The error line that says most of a pod that nothing else explains.
    pub fn unexplained_error(&self) -> Option<LogQuote> {
        let lines = self
            .error_lines()
            .filter(|line| !line.is_routine && self.is_late());
        let line = lines.max_by_key(|line| (line.count > 1, line.last))?;
        Some(line.quote())
    }

    /// Whether kubelet's log was read whole, and has no error that names the pod.
    pub fn is_log_clean(&self) -> bool {
        let logs = &self.node.logs;
        let is_kubelets = |line: &ErrorLine| line.writer == LogWriter::Kubelet;
        logs.coverage
            .get(&LogWriter::Kubelet)
            .is_some_and(|it| it.is_whole)
            && !self
                .error_lines()
                .any(|line| is_kubelets(line) && !line.is_routine)
            && self.errors.is_empty()
    }

    pub fn has_log(&self, writer: LogWriter) -> bool {
        self.node.logs.coverage.contains_key(&writer)
    }
}

fn is_about(staged: &StagedVolume, subject: &LogSubject) -> bool {
    let by_handle = staged
        .csi
        .as_ref()
        .is_some_and(|csi| subject.volume_handle.as_ref() == Some(&csi.handle));
    let directory = staged.path.parent().unwrap_or_default();
    by_handle
        || subject
            .path
            .as_ref()
            .is_some_and(|path| path.is_within(&directory))
}
