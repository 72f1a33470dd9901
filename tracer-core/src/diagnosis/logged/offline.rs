//! The verdict that logs support without the node.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::failure::{self, finding};
use crate::model::record::SCHEMA;
use crate::model::{
    Basis, Candidate, Cause, Command, Culprit, CulpritKind, Effect, Finding, Gap, Gate, GateStatus,
    LogWriter, Name, Nanoseconds, NextStep, PodRef, PodUid, Reason, Report, SelectError, State,
    Status, Verdict, select, text,
};
use crate::node::observation::{
    FailureKind, LogDigest, LogSubject, LoggedError, LoggedPod, Operation, PendingOperation,
};

const LOGGED_CALL_OVERDUE: Duration = Duration::from_secs(150);

/// What the logs say of one pod, or of none in particular.
#[derive(Default)]
struct Story<'a> {
    errors: Vec<&'a LoggedError>,
    pending: Vec<&'a PendingOperation>,
}

/// On the selected pod, or else on each that the logs leave in a teardown.
pub fn verdicts(
    digest: &LogDigest,
    selector: Option<&str>,
) -> Result<Report<Verdict>, SelectError> {
    let selected = selector
        .map(|selector| select_pod(digest, selector))
        .transpose()?;
    let mut stories: BTreeMap<Option<&PodUid>, Story<'_>> = BTreeMap::new();
    for error in &digest.errors {
        stories
            .entry(error.subject.uid.as_ref())
            .or_default()
            .errors
            .push(error);
    }
    // Any other call ends in an error of its own if it hangs, or is not a teardown's.
    let may_hang = |pending: &&PendingOperation| {
        matches!(
            pending.operation,
            Operation::UnmountVolume | Operation::UnstageVolume
        )
    };
    for pending in digest.pending.iter().filter(may_hang) {
        stories
            .entry(pending.subject.uid.as_ref())
            .or_default()
            .pending
            .push(pending);
    }
    let mut pods = Vec::new();
    for (uid, pod) in digest
        .pods
        .iter()
        .filter(|(uid, _)| selected.as_ref().is_none_or(|selected| selected == *uid))
    {
        let verdict = verdict(
            digest,
            uid,
            pod,
            stories.remove(&Some(uid)).unwrap_or_default(),
        );
        let is_at_rest = verdict.findings.is_empty()
            && matches!(verdict.status.state, State::Running | State::Done);
        if selected.is_some() || !is_at_rest {
            pods.push(verdict);
        }
    }
    pods.sort_by_key(|verdict| verdict.status.state);
    // Of what names no pod, only the node's own troubles bear on one that is still being torn down.
    let is_waiting = pods
        .iter()
        .any(|verdict| matches!(verdict.status.state, State::Stuck | State::TearingDown));
    let mut ownerless = stories.remove(&None).unwrap_or_default();
    if selected.is_some() {
        ownerless.errors.retain(|error| {
            is_waiting
                && matches!(
                    error.operation,
                    Operation::ReachApiServer | Operation::ReachRuntime
                )
        });
        ownerless.pending.clear();
    }
    let node_findings = node_findings(digest, &ownerless);
    let mut gaps = digest.gaps.clone();
    gaps.push(Gap::Unread {
        what: "the node and the API server, so holders, finalizers and whatever is not logged",
        reason: "only logs were read; run `podhold why` on the node".to_owned(),
    });
    if !digest.coverage.contains_key(&LogWriter::Kubelet) {
        gaps.push(Gap::Unread {
            what: "kubelet's log, which has the errors of volumes and of the API server",
            reason: "it was not given".to_owned(),
        });
    }
    Ok(Report {
        schema: SCHEMA,
        lost_events: 0,
        pods_on_node: digest.pods.len(),
        gaps,
        notes: digest
            .kernel
            .iter()
            .map(|line| format!("The kernel logged: {line}"))
            .collect(),
        pods,
        node_findings,
        node_holders: Vec::new(),
    })
}

fn pod_ref(uid: &PodUid, pod: &LoggedPod) -> PodRef {
    PodRef {
        uid: uid.clone(),
        namespace: pod.name.as_ref().map(|name| name.namespace.clone()),
        name: pod.name.as_ref().map(|name| name.name.clone()),
        name_guessed: false,
    }
}

fn select_pod(digest: &LogDigest, selector: &str) -> Result<PodUid, SelectError> {
    let candidates: Vec<_> = digest
        .pods
        .iter()
        .map(|(uid, pod)| Candidate {
            pod: pod_ref(uid, pod),
            mirror_uid: None,
        })
        .collect();
    select(selector, &candidates)
}

fn end_of(digest: &LogDigest) -> Option<Timestamp> {
    digest
        .coverage
        .values()
        .filter_map(|coverage| coverage.last)
        .max()
}

fn until_end(digest: &LogDigest, since: Option<Timestamp>) -> Option<Duration> {
    end_of(digest)?.duration_since(since?).try_into().ok()
}

/// kubelet updates every pod's status, so only a deleted pod's failed update is a teardown's.
fn is_of_teardown(error: &LoggedError, is_deleted: bool) -> bool {
    is_deleted || !(error.is_for_restart || error.operation == Operation::UpdateStatus)
}

fn verdict(digest: &LogDigest, uid: &PodUid, pod: &LoggedPod, mut story: Story<'_>) -> Verdict {
    if pod.has_gone {
        story.errors.retain(|error| {
            error
                .last
                .zip(pod.gone_at)
                .is_some_and(|(failed, gone)| failed > gone)
                || error.operation == Operation::RemoveOrphan
        });
    }
    let has_volume_error = story.errors.iter().any(|error| {
        matches!(
            error.operation,
            Operation::UnmountVolume | Operation::LoadVolumeState
        )
    });
    story.errors.retain(|error| {
        error.operation != Operation::AwaitUnmounts
            || (!has_volume_error && story.pending.is_empty())
    });
    let is_torn_down = pod.is_deleted
        || !story.pending.is_empty()
        || story
            .errors
            .iter()
            .any(|error| is_of_teardown(error, false));
    if !is_torn_down {
        story
            .errors
            .retain(|error| error.is_for_restart || error.kind == FailureKind::Webhook);
    }
    let mut findings = findings(digest, &story, Some(uid));
    let first = findings
        .iter()
        .find(|finding| finding.blocking)
        .or(findings.first());
    let is_blocked = first.is_some_and(|finding| finding.blocking);
    let has_gone = pod.has_gone
        || story
            .errors
            .iter()
            .any(|error| error.operation == Operation::RemoveOrphan);
    let state = if has_gone {
        if findings.is_empty() {
            State::Done
        } else {
            State::Leftover
        }
    } else if !is_torn_down {
        State::Running
    } else if is_blocked {
        State::Stuck
    } else {
        State::TearingDown
    };
    let gate = first
        .filter(|_| state != State::Running)
        .and_then(|finding| gate_status(finding, &story));
    let started_at = digest.deletions_heard.get(uid).copied();
    let gaps = if state == State::Running {
        Vec::new()
    } else {
        gaps(digest, &findings, state)
    };
    if state == State::Running {
        for finding in &mut findings {
            finding.evidence.push(
                "No line shows a deletion: kubelet met this while the pod was meant to run."
                    .to_owned(),
            );
        }
    }
    let status = Status {
        pod: pod_ref(uid, pod),
        state,
        phase: gate.as_ref().map(|gate| gate.name.phase()),
        gate,
        reason: pod.is_deleted.then_some(Reason::Deleted),
        never_started: false,
        started_at,
        elapsed: until_end(digest, started_at).map(Nanoseconds),
        gaps,
    };
    Verdict { status, findings }
}

/// In the order of their gates, so that the first is to blame.
fn findings(digest: &LogDigest, story: &Story<'_>, uid: Option<&PodUid>) -> Vec<Finding> {
    let on_node = || Command::new("podhold why").args(uid.map(PodUid::as_str));
    let ask_node = || NextStep::reads("on the node, see what is in the way now", on_node());
    // Without the pod, a wait for its sandbox only repeats the wait for its containers.
    let has_stop_failed = story
        .errors
        .iter()
        .any(|error| error.operation == Operation::StopContainer);
    let errors = story.errors.iter().filter(|error| {
        !(has_stop_failed
            && error.operation == Operation::StopSandbox
            && matches!(error.kind, FailureKind::Timeout | FailureKind::Unreachable))
    });
    let of_error = |error: &&LoggedError| {
        let finding = finding(error, on_node());
        if error.kind == FailureKind::Webhook {
            finding
        } else {
            finding.then(ask_node())
        }
    };
    let mut findings: Vec<_> = errors.map(of_error).collect();
    let has_failed = |subject: &LogSubject| {
        story.errors.iter().any(|error| {
            error.subject.volume_label == subject.volume_label
                && error.subject.volume_handle == subject.volume_handle
        })
    };
    let unanswered = story
        .pending
        .iter()
        .filter(|pending| !has_failed(&pending.subject));
    findings.extend(unanswered.map(|pending| unanswered_call(digest, pending, ask_node())));
    findings.sort_by_key(|finding| {
        (
            finding.gate,
            !finding.blocking,
            finding.cause == Cause::Unknown,
        )
    });
    findings
}

fn node_findings(digest: &LogDigest, story: &Story<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let has_stop_failed = story
        .errors
        .iter()
        .any(|error| error.operation == Operation::StopContainer);
    for error in story
        .errors
        .iter()
        .filter(|error| is_of_teardown(error, false) || error.kind == FailureKind::Webhook)
    {
        if has_stop_failed
            && error.operation == Operation::StopSandbox
            && error.kind == FailureKind::Timeout
        {
            continue;
        }
        let alone = Story {
            errors: vec![error],
            pending: Vec::new(),
        };
        let named = error.subject.pod.as_ref().map(|pod| {
            format!(
                "The pod is {}/{}. No line gives its UID.",
                pod.namespace, pod.name
            )
        });
        findings.extend(
            self::findings(digest, &alone, None)
                .into_iter()
                .map(|finding| finding.evidence(named.clone())),
        );
    }
    let is_new = |pending: &&&PendingOperation| {
        !story
            .errors
            .iter()
            .any(|error| error.subject.volume_label == pending.subject.volume_label)
    };
    let unanswered = Story {
        errors: Vec::new(),
        pending: story.pending.iter().filter(is_new).copied().collect(),
    };
    findings.extend(self::findings(digest, &unanswered, None));
    findings
}

/// It is waiting until the log has gone on for longer than kubelet waits for anything.
fn unanswered_call(digest: &LogDigest, pending: &PendingOperation, next: NextStep) -> Finding {
    let subject = &pending.subject;
    let verb = if pending.operation == Operation::UnstageVolume {
        "unstage"
    } else {
        "unmount"
    };
    let silence = until_end(digest, pending.started).unwrap_or_default();
    let summary = format!(
        "kubelet began to {verb} {}, and logged no result in the {} that the log goes on",
        failure::volume(subject),
        text::age(silence)
    );
    let is_nfs = subject
        .volume_plugin
        .iter()
        .chain(&subject.driver)
        .any(|name| name.as_str().contains("nfs"));
    let silent_server = digest
        .kernel
        .iter()
        .find_map(|line| {
            line.as_str()
                .strip_prefix("nfs: server ")?
                .split(' ')
                .next()
        })
        .filter(|_| is_nfs);
    let is_overdue = silence > LOGGED_CALL_OVERDUE;
    let cause = if silent_server.is_some() {
        Cause::HungFilesystem
    } else {
        Cause::Unknown
    };
    let mut finding = Finding::new(cause, pending.operation.gate(), summary, next)
        .basis(Basis::Logged)
        .effect(if is_overdue || silent_server.is_some() {
            Effect::Blocks
        } else {
            Effect::Delays
        });
    finding.culprit = silent_server.map(|server| Culprit::named(CulpritKind::FileServer, server));
    finding.resource = failure::resource(subject);
    finding
}

fn gate_status(finding: &Finding, story: &Story<'_>) -> Option<GateStatus> {
    let name = finding.gate?;
    let errors = || {
        story
            .errors
            .iter()
            .filter(|error| error.operation.gate() == name)
    };
    let started = story
        .pending
        .iter()
        .filter(|pending| pending.operation.gate() == name)
        .filter_map(|pending| pending.started);
    let driver: Option<&Name> = errors().find_map(|error| error.subject.driver.as_ref());
    let owner = match (name, driver) {
        (Gate::Sandbox, Some(plugin)) => Culprit::named(CulpritKind::CniPlugin, plugin),
        (Gate::Containers | Gate::Tasks | Gate::Sandbox, _) => {
            Culprit::named(CulpritKind::Runtime, "the container runtime")
        }
        (Gate::Claims, Some(driver)) => Culprit::named(CulpritKind::DraDriver, driver),
        (Gate::Volumes, Some(driver)) if finding.cause != Cause::VolumeStateLost => {
            Culprit::named(CulpritKind::CsiDriver, driver)
        }
        (Gate::ApiServer, _) => Culprit::api_server(),
        _ => Culprit::kubelet(),
    };
    Some(GateStatus {
        name,
        owner,
        since: errors()
            .filter_map(|error| error.first)
            .chain(started)
            .min(),
        next_attempt_at: errors().filter_map(|error| error.retry_at).max(),
    })
}

/// What only the node, or another log, could tell.
fn gaps(digest: &LogDigest, findings: &[Finding], state: State) -> Vec<Gap> {
    let of_node = |what| Gap::Unread {
        what,
        reason: "only the node can tell".to_owned(),
    };
    let Some(first) = findings.first() else {
        let unexplained = of_node("what it waits for, such as its grace period or a finalizer");
        return (state == State::TearingDown)
            .then_some(unexplained)
            .into_iter()
            .collect();
    };
    let mut gaps = match (first.cause, first.gate) {
        (Cause::BusyUnexplained | Cause::VhdAttached, _) => vec![of_node("who holds it")],
        (Cause::CgroupBusy, _) => vec![of_node("which processes are left in the cgroup")],
        (Cause::Unkillable, _) => vec![of_node("what protects or blocks the process")],
        (Cause::CsiError | Cause::CsiUnavailable | Cause::ClaimUnprepare, _) => {
            vec![of_node("whether the driver runs, and in which pod")]
        }
        (Cause::Unknown, Some(Gate::Volumes | Gate::Cleanup)) => {
            vec![of_node("which call hangs, and on what")]
        }
        (Cause::Unknown, _) => vec![of_node(
            "whether a process is frozen or blocked in the kernel, or the shim has stopped",
        )],
        _ => Vec::new(),
    };
    if first.cause == Cause::Unknown
        && first.gate <= Some(Gate::Sandbox)
        && !digest.coverage.contains_key(&LogWriter::Runtime)
    {
        gaps.push(Gap::Unread {
            what: "the runtime's log, which alone names a busy rootfs",
            reason: "it was not given".to_owned(),
        });
    }
    gaps
}
