//! The verdict that logs support without the node.

use std::collections::BTreeMap;

use super::kernel;
use super::standstill::{gaps, gate_status};
use super::story::{Story, findings, is_of_teardown, node_findings, until_end};
use crate::model::record::SCHEMA;
use crate::model::{
    Candidate, Gap, LogWriter, Nanoseconds, PodRef, PodUid, Reason, Report, SelectError, State,
    Status, Verdict, select,
};
use crate::node::observation::{FailureKind, LogDigest, LoggedPod, Operation, PendingOperation};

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
    let mut node_findings = node_findings(digest, &ownerless);
    if selected.is_none() {
        let found = pods
            .iter()
            .flat_map(|pod| &pod.findings)
            .chain(&node_findings);
        let causes: Vec<_> = found.map(|finding| finding.cause).collect();
        node_findings
            .extend(kernel::findings(digest).filter(|finding| !causes.contains(&finding.cause)));
    }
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

fn verdict<'a>(
    digest: &LogDigest,
    uid: &PodUid,
    pod: &'a LoggedPod,
    mut story: Story<'a>,
) -> Verdict {
    story.wait = pod.wait.as_ref().filter(|_| !pod.has_gone);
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
        || story.wait.is_some()
        || !story.pending.is_empty()
        || story.errors.iter().any(|error| is_of_teardown(error));
    if !is_torn_down {
        story
            .errors
            .retain(|error| error.is_for_restart || error.kind == FailureKind::Webhook);
    }
    let mut findings = findings(digest, &story, uid);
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
            finding
                .evidence
                .push("no line shows a deletion, so the pod may be meant to run".to_owned());
        }
    }
    let status = Status {
        pod: pod_ref(uid, pod),
        state,
        phase: gate.as_ref().map(|gate| gate.name.phase()),
        gate,
        reason: pod.is_deleted.then_some(Reason::Deleted),
        never_started: false,
        ignores_sigterm: false,
        started_at,
        elapsed: until_end(digest, started_at).map(Nanoseconds),
        gaps,
    };
    Verdict { status, findings }
}
