//! What the daemon keeps of each pod, so that its next run can go on from there.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Engine;
use super::teardown::Ending;
use crate::finding::{Cause, Effect, Finding, Fix};
use crate::id::{Name, Pid, PodName, PodUid};
use crate::mount::NamespaceId;
use crate::observation::{Actor, Errno, LossSite, Op};
use crate::path::NodePath;
use crate::pod::Pod;
use crate::pod::history::{Explanation, Failure};
use crate::pod::timeline::Timeline;
use crate::record::{Body, Loss};
use crate::shell::Command;
use crate::time::{Clock, Moment, Nanoseconds, Span};
use crate::verdict::{Phase, Reason};

/// The errors that can hold a teardown up.
const BLOCKING_ERRORS: [Errno; 15] = [
    Errno::ACCESS,
    Errno::BUSY,
    Errno::HOST_DOWN,
    Errno::IO,
    Errno::NOT_CONNECTED,
    Errno::NOT_EMPTY,
    Errno::NOT_PERMITTED,
    Errno::READ_ONLY,
    Errno::STALE,
    Errno::ACCESS_DENIED,
    Errno::CANNOT_DELETE,
    Errno::DELETE_PENDING,
    Errno::DIRECTORY_NOT_EMPTY,
    Errno::SHARING_VIOLATION,
    Errno::USER_MAPPED_FILE,
];

/// It changes only when something happens to the pod. Its moments mean nothing
/// without the [`Clock`] of the run that made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memo {
    pub pod_uid: PodUid,
    namespace: Option<Name>,
    name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    teardown: Option<Box<Progress>>,
}

impl Memo {
    pub fn is_of_teardown(&self) -> bool {
        self.teardown.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    timeline: Timeline,
    reason: Option<Reason>,
    began_unseen: bool,
    is_reported: bool,
    failures: Vec<FailureMemo>,
    findings: Vec<FindingMemo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FailureMemo {
    op: Op,
    path: PathMemo,
    error: String,
    attempts: u32,
    last: Span,
    gap_ns: Nanoseconds,
    pid: Pid,
    comm: Name,
    namespace: u32,
    is_explained: bool,
}

/// Enough to know the finding again, or to say that it has cleared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FindingMemo {
    cause: Cause,
    subject: String,
    path: Option<PathMemo>,
    phase: Phase,
    effect: Effect,
}

/// A path's very bytes, which its text in a record is not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PathMemo {
    Unix(String),
    Bytes(Vec<u8>),
    Windows(String),
}

impl PathMemo {
    fn of(path: &NodePath) -> Self {
        let spelt = path.spelt_components().collect::<Vec<_>>().join(&b'/');
        match String::from_utf8(spelt) {
            Ok(text) if path.is_windows() => Self::Windows(text),
            Ok(text) => Self::Unix(text),
            Err(error) => Self::Bytes(error.into_bytes()),
        }
    }

    fn path(&self) -> NodePath {
        match self {
            Self::Unix(text) => NodePath::new(text),
            Self::Bytes(bytes) => NodePath::new(bytes),
            Self::Windows(text) => NodePath::windows(text),
        }
    }
}

impl Progress {
    fn of(pod: &Pod) -> Self {
        let failures = pod.history.failures.iter();
        let failures = failures.filter(|(_, failure)| !failure.is_resolved);
        let failures = failures.map(|((op, path), failure)| FailureMemo {
            op: *op,
            path: PathMemo::of(path),
            error: failure.error.to_string(),
            attempts: failure.attempts,
            last: failure.last,
            gap_ns: Nanoseconds(failure.gap),
            pid: failure.caller.pid,
            comm: failure.caller.comm.clone(),
            namespace: failure.namespace.0,
            is_explained: failure.explanation.is_some(),
        });
        let findings = pod.standing.settled().into_iter();
        let findings = findings.map(|finding| FindingMemo {
            cause: finding.cause,
            path: finding.path.as_ref().map(PathMemo::of),
            subject: finding.subject,
            phase: finding.phase,
            effect: finding.effect,
        });
        Self {
            timeline: pod.timeline.clone(),
            reason: pod.reason,
            began_unseen: pod.began_unseen,
            is_reported: pod.is_reported,
            failures: failures.collect(),
            findings: findings.collect(),
        }
    }
}

impl FindingMemo {
    fn finding(self, uid: &PodUid) -> Finding {
        let summary = format!("{} stood when the daemon stopped", self.cause);
        let fix = Fix::new("look again", Command::new("podhold why").arg(uid.as_str()));
        let finding = Finding::new(self.cause, self.phase, summary, fix);
        Finding {
            path: self.path.as_ref().map(PathMemo::path),
            ..finding.about(self.subject).effect(self.effect)
        }
    }
}

impl Engine {
    /// A memo on each pod that is on the node, or has a finding.
    pub fn memos(&self) -> Vec<Memo> {
        let survey = &self.node.survey;
        let memo = |(uid, pod): (&PodUid, &Pod)| {
            let is_present = survey.directories.contains_key(uid)
                && pod.closed.is_none_or(|at| at < survey.clock.moment);
            let has_findings = !pod.standing.settled().is_empty();
            let is_under_way = has_findings
                || pod.is_reported
                || self.is_confirmed(uid)
                || !pod.timeline.awaited().is_empty();
            let known = self.node.directory.pod(uid);
            let (namespace, name) = known.exact().unzip();
            let is_kept = is_present || has_findings || pod.restored.is_some();
            is_kept.then(|| Memo {
                pod_uid: uid.clone(),
                namespace: namespace.cloned(),
                name: name.cloned(),
                teardown: is_under_way.then(|| Box::new(Progress::of(pod))),
            })
        };
        self.pods.iter().filter_map(memo).collect()
    }

    /// Numbers the records that follow from here on.
    pub fn continue_after(&mut self, seq: u64) {
        self.next_seq = seq.saturating_add(1);
    }

    /// Takes up a pod where an earlier run left it. That run kept time by `clock`, and
    /// was last known to be running at `stopped`. Call it before anything is observed.
    pub fn restore(&mut self, memo: Memo, clock: Clock, stopped: Timestamp) {
        let (uid, now) = (&memo.pod_uid, self.clock);
        if let (Some(namespace), Some(name)) = (memo.namespace, memo.name) {
            let name = PodName { namespace, name };
            self.node.directory.learn_name(uid, &name);
        }
        let pod = self.pods.entry(uid.clone()).or_default();
        (pod.is_local, pod.last_seen) = (true, now.moment);
        pod.restored = Some(now.moment_of(stopped));
        let Some(progress) = memo.teardown else {
            return;
        };
        // The monotonic clock begins anew with each boot.
        let convert = |moment| now.moment_of(clock.wall_time(moment));
        pod.timeline = progress.timeline;
        pod.timeline.convert(convert);
        pod.reason = progress.reason;
        pod.began_unseen = progress.began_unseen;
        pod.is_reported = progress.is_reported;
        pod.is_interrupted = true;
        for finding in progress.findings {
            pod.standing.restore(finding.finding(uid), now.moment);
        }
        for memo in progress.failures {
            let path = memo.path.path();
            let error = BLOCKING_ERRORS.iter().find(|error| error.0 == memo.error);
            // A rootfs has no place before the first look, and is retried within moments.
            let Some((place, error)) = self.node.directory.place(&path).zip(error) else {
                continue;
            };
            let last = Span {
                start: convert(memo.last.start),
                end: convert(memo.last.end),
            };
            let failure = Failure {
                place,
                error: *error,
                attempts: memo.attempts,
                last,
                gap: memo.gap_ns.0,
                caller: Actor {
                    pid: memo.pid,
                    comm: memo.comm,
                    cgroup: None,
                },
                namespace: NamespaceId(memo.namespace),
                open_since: last.end,
                explanation: memo.is_explained.then(|| Explanation {
                    culprits: Vec::new(),
                    lapsed: None,
                }),
                is_reviewed: true,
                is_resolved: false,
            };
            pod.history.failures.insert((memo.op, path), failure);
        }
    }

    /// Says that nothing was seen from `stopped` until now.
    pub fn record_absence(&mut self, stopped: Timestamp) {
        let loss = Loss {
            count: 0,
            site: LossSite::NotRunning,
            since: Some(stopped),
        };
        self.record(self.clock.moment, None, Body::Loss(loss));
    }

    /// Settles what became of each restored pod while nobody watched.
    pub(super) fn review_restored(&mut self, look: Moment) {
        /// Start times come in clock ticks.
        const SLACK: Duration = Duration::from_millis(20);

        if self.has_looked {
            return;
        }
        let fates = self.cases().filter_map(|case| {
            let stopped = case.pod.restored?;
            let is_anew = !case.workers.is_empty()
                && (case.workers.iter()).all(|process| process.started > stopped + SLACK);
            Some((case.uid.clone(), stopped, case.phase().is_none(), is_anew))
        });
        for (uid, stopped, is_gone, is_anew) in fates.collect::<Vec<_>>() {
            let pod = self.pod(&uid, look);
            pod.restored = None;
            if is_anew {
                pod.restart();
            } else if is_gone && pod.closed.is_none() && !pod.is_reported {
                let loss = Loss {
                    count: 1,
                    site: LossSite::NotRunning,
                    since: Some(self.clock.wall_time(stopped)),
                };
                self.record(look, Some(&uid), Body::Loss(loss));
                self.set_findings(&uid, Vec::new(), look);
                self.report(&uid, look, Ending::Missed);
                self.close(&uid, look);
            }
        }
    }
}
