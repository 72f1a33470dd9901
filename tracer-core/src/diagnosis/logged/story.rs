//! The findings for what the logs say of one pod, or of none in particular.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{failure, kernel};
use crate::diagnosis::thresholds::OVERDUE;
use crate::model::{
    Basis, Cause, Command, Culprit, CulpritKind, Effect, Finding, Gate, LogQuote, LogWriter,
    NextStep, PodUid, text,
};
use crate::node::logs::is_generated;
use crate::node::observation::{
    FailureKind, LogDigest, LogSubject, LoggedError, LoggedWait, Operation, PendingOperation,
};

#[derive(Default)]
pub struct Story<'a> {
    pub errors: Vec<&'a LoggedError>,
    pub pending: Vec<&'a PendingOperation>,
    pub wait: Option<&'a LoggedWait>,
}

impl Story<'_> {
    /// Without those of a sandbox that only repeat that its containers do not stop.
    fn telling_errors(&self) -> impl Iterator<Item = &LoggedError> {
        let stops = self
            .errors
            .iter()
            .filter(|error| error.operation == Operation::StopContainer);
        let said: BTreeSet<_> = stops.map(|error| &error.message).collect();
        let is_repeat = move |error: &LoggedError| {
            let is_silence = matches!(error.kind, FailureKind::Timeout | FailureKind::Unreachable);
            error.operation == Operation::StopSandbox
                && ((is_silence && !said.is_empty()) || said.contains(&error.message))
        };
        self.errors
            .iter()
            .copied()
            .filter(move |error| !is_repeat(error))
    }

    /// The calls without a result, on volumes that have no error.
    fn unanswered(&self) -> impl Iterator<Item = &PendingOperation> {
        let has_failed = |subject: &LogSubject| {
            self.errors.iter().any(|error| {
                error.subject.volume_label == subject.volume_label
                    && error.subject.volume_handle == subject.volume_handle
            })
        };
        self.pending
            .iter()
            .copied()
            .filter(move |pending| !has_failed(&pending.subject))
    }
}

/// How long the logs go on after that time.
pub fn until_end(digest: &LogDigest, since: Option<Timestamp>) -> Option<Duration> {
    let end = digest
        .coverage
        .values()
        .filter_map(|coverage| coverage.last)
        .max()?;
    end.duration_since(since?).try_into().ok()
}

/// kubelet updates every pod's status, so only a deleted pod's failed update is a teardown's.
pub fn is_of_teardown(error: &LoggedError) -> bool {
    !(error.is_for_restart || error.is_of_status || error.operation == Operation::UpdateStatus)
}

/// In the order of their gates, so that the first is to blame.
pub fn findings(digest: &LogDigest, story: &Story<'_>, uid: &PodUid) -> Vec<Finding> {
    let errors = story
        .telling_errors()
        .map(|error| of_error(error, Some(uid)));
    let calls = story
        .unanswered()
        .map(|call| unanswered_call(digest, call, Some(uid)));
    let mut findings: Vec<_> = errors.chain(calls).collect();
    if findings.is_empty() {
        findings.extend(story.wait.map(|wait| of_wait(wait, uid)));
    }
    findings.sort_by_key(rank);
    findings
}

pub fn node_findings(digest: &LogDigest, story: &Story<'_>) -> Vec<Finding> {
    let counts = |error: &&LoggedError| is_of_teardown(error) || error.kind == FailureKind::Webhook;
    let errors = story.telling_errors().filter(counts).map(|error| {
        let pod = error.subject.pod.as_ref();
        let named = pod.map(|pod| {
            format!(
                "the pod is {}/{}; no line gives its UID",
                pod.namespace, pod.name
            )
        });
        of_error(error, None).evidence(named)
    });
    let calls = story
        .unanswered()
        .map(|call| unanswered_call(digest, call, None));
    let mut findings: Vec<_> = errors.chain(calls).collect();
    findings.sort_by_key(rank);
    findings
}

fn rank(finding: &Finding) -> impl Ord + use<> {
    (
        !finding.blocking,
        finding.gate,
        finding.cause == Cause::Unknown,
    )
}

/// Of all that a log says, only a UID that is nothing but hexadecimal digits gets into a command.
fn why(uid: Option<&PodUid>) -> Command {
    Command::new("podhold why").args(uid.filter(|uid| is_generated(uid)).map(PodUid::as_str))
}

fn ask_node(uid: Option<&PodUid>) -> NextStep {
    NextStep::reads("see what is in the way now", why(uid))
}

fn of_error(error: &LoggedError, uid: Option<&PodUid>) -> Finding {
    let mut finding = failure::finding(error, why(uid));
    // A healthy node loses a request now and then, and CRI-O warns at the end of each grace period.
    let is_routine_once = (error.operation == Operation::ReachApiServer
        && error.kind != FailureKind::Denied)
        || error.message.as_str().starts_with("stop signal");
    if is_routine_once && error.count == 1 {
        finding = finding.effect(Effect::Delays);
    }
    if error.kind == FailureKind::Webhook {
        finding
    } else {
        finding.then(ask_node(uid))
    }
}

fn effect_of_silence(silence: Duration) -> Effect {
    if silence > OVERDUE {
        Effect::Blocks
    } else {
        Effect::Delays
    }
}

fn of_wait(wait: &LoggedWait, uid: &PodUid) -> Finding {
    let span = wait
        .first
        .zip(wait.last)
        .and_then(|(first, last)| last.duration_since(first).try_into().ok());
    let span = span.unwrap_or_default();
    let summary = format!(
        "the pod waits for {}, and no line says why",
        wait.gate.awaits()
    );
    let quote = LogQuote {
        writer: LogWriter::Kubelet,
        message: wait.message.clone(),
        count: wait.count,
        time: wait.last,
        retry_at: None,
    };
    // The containers may have a grace period of any length.
    let effect = if wait.gate == Gate::Containers {
        Effect::Delays
    } else {
        effect_of_silence(span)
    };
    Finding::new(Cause::Unknown, wait.gate, summary, ask_node(Some(uid)))
        .quotes(Some(quote))
        .effect(effect)
        .evidence([format!("kubelet has said so for {}", text::age(span))])
}

/// It is waiting until the log has gone on for longer than kubelet waits for anything.
fn unanswered_call(
    digest: &LogDigest,
    pending: &PendingOperation,
    uid: Option<&PodUid>,
) -> Finding {
    let subject = &pending.subject;
    let verb = if pending.operation == Operation::UnstageVolume {
        "unstage"
    } else {
        "unmount"
    };
    let summary = format!(
        "kubelet began to {verb} {}, and logged no result",
        failure::volume(subject)
    );
    let silence = until_end(digest, pending.started).unwrap_or_default();
    let mut finding = Finding::new(
        Cause::Unknown,
        pending.operation.gate(),
        summary,
        ask_node(uid),
    )
    .basis(Basis::Logged)
    .effect(effect_of_silence(silence))
    .evidence([format!(
        "the log goes on for {} after that",
        text::age(silence)
    )]);
    finding.resource = failure::resource(subject);

    let mut plugin = subject.volume_plugin.iter().chain(&subject.driver);
    let is_nfs = plugin.any(|name| name.as_str().contains("nfs"));
    let servers: Vec<_> = kernel::silent_servers(digest).filter(|_| is_nfs).collect();
    if servers.is_empty() {
        return finding;
    }
    finding.cause = Cause::HungFilesystem;
    // The line does not say which server the volume is on.
    if let [(server, _)] = servers[..] {
        finding.culprit = Some(Culprit::named(CulpritKind::FileServer, server));
    }
    finding
        .effect(Effect::Blocks)
        .evidence(servers.iter().map(|(_, line)| kernel::evidence(line)))
}
