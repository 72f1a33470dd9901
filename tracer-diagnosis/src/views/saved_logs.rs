//! The verdict that logs support without the node.

use tracer_core::model::record::SCHEMA;
use tracer_core::model::{
    Candidate, Cause, Finding, Gap, Gate, LogWriter, Name, PodUid, Report, SelectError, State,
    Verdict, select,
};
use tracer_core::node::observation::LogDigest;
use tracer_core::node::state::View;

/// On the selected pod, or else on each that the logs leave in a teardown. It is as of their end.
pub fn by_logs(digest: &LogDigest, selector: Option<&str>) -> Result<Report<Verdict>, SelectError> {
    let end = digest.coverage.values().filter_map(|it| it.last).max();
    let mut node = super::unseen(Name::default(), View::Logs, end.unwrap_or_default());
    node.logs = digest.clone();
    for (uid, pod) in &digest.pods {
        if let Some(name) = &pod.name {
            node.registry.learn_name(uid, name);
        }
    }
    let candidate = |uid| Candidate {
        pod: node.registry.pod(uid),
        mirror_uid: None,
    };
    let selected = selector
        .map(|it| select(it, &Vec::from_iter(digest.pods.keys().map(candidate))))
        .transpose()?;

    let wanted = digest
        .pods
        .keys()
        .filter(|uid| selected.as_ref().is_none_or(|it| it == *uid));
    let mut pods =
        Vec::from_iter(wanted.map(|uid| with_doubts(digest, super::verdict(&node, uid))));
    let is_at_rest = |it: &Verdict| {
        it.findings.is_empty() && matches!(it.status.state, State::Running | State::Done)
    };
    pods.retain(|verdict| selected.is_some() || !is_at_rest(verdict));
    pods.sort_by_key(|verdict| verdict.status.state);

    let mut node_findings = super::verdict(&node, &PodUid::of_node()).findings;
    let is_waiting = pods
        .iter()
        .any(|it| matches!(it.status.state, State::Stuck | State::TearingDown));
    node_findings.retain(|finding| match selected {
        // Only the node's own troubles bear on a pod that is still being torn down.
        Some(_) => {
            let of_node = [Cause::ApiUnreachable, Cause::RuntimeUnresponsive];
            is_waiting && of_node.contains(&finding.cause)
        }
        // What would block a pod is no news where it does.
        None => {
            let mut found = pods.iter().flat_map(|pod| &pod.findings);
            finding.logged.is_some()
                || finding.is_in_the_way()
                || !found.any(|it| it.cause == finding.cause)
        }
    });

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
    let kernel = digest.kernel.iter();
    let notes = kernel.map(|line| format!("The kernel logged: {line}"));
    Ok(Report {
        schema: SCHEMA,
        lost_events: 0,
        pods_on_node: digest.pods.len(),
        gaps,
        notes: notes.collect(),
        pods,
        node_findings,
        node_holders: Vec::new(),
    })
}

fn with_doubts(digest: &LogDigest, mut verdict: Verdict) -> Verdict {
    if verdict.status.state == State::Running {
        let doubt = "no line shows a deletion, so the pod may be meant to run";
        for finding in &mut verdict.findings {
            finding.evidence.push(doubt.to_owned());
        }
    } else {
        verdict.status.gaps = gaps(digest, &verdict.findings, verdict.status.state);
    }
    verdict
}

/// What only the node, or another log, could tell.
fn gaps(digest: &LogDigest, findings: &[Finding], state: State) -> Vec<Gap> {
    let of_node = |what| Gap::Unread {
        what,
        reason: "only the node can tell".to_owned(),
    };
    let Some(first) = findings.first() else {
        let unexplained = of_node("what it waits for, such as its grace period or a finalizer");
        return Vec::from_iter((state == State::TearingDown).then_some(unexplained));
    };
    let unseen = match (first.cause, first.gate) {
        (Cause::BusyUnexplained | Cause::VhdAttached, _) => "who holds it",
        (Cause::CgroupBusy, _) => "which processes are left in the cgroup",
        (Cause::Unkillable, _) => "what protects or blocks the process",
        (Cause::CsiError | Cause::CsiUnavailable | Cause::ClaimUnprepare, _) => {
            "whether the driver runs, and in which pod"
        }
        (Cause::Unknown, Some(Gate::Volumes | Gate::Cleanup)) => "which call hangs, and on what",
        (Cause::Unknown, _) => {
            "whether a process is frozen or blocked in the kernel, or the shim has stopped"
        }
        _ => return Vec::new(),
    };
    let mut gaps = vec![of_node(unseen)];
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
