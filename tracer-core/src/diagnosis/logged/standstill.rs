//! Where a pod stands by its logs, and what they cannot say of it.

use super::story::Story;
use crate::model::{
    Cause, Culprit, CulpritKind, Finding, Gap, Gate, GateStatus, LogWriter, Name, State,
};
use crate::node::observation::LogDigest;

pub fn gate_status(finding: &Finding, story: &Story<'_>) -> Option<GateStatus> {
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
        (Gate::Volumes, Some(driver))
            if errors().any(|error| error.is_answer) || finding.cause == Cause::CsiUnavailable =>
        {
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
            .chain(
                story
                    .wait
                    .filter(|wait| wait.gate == name)
                    .and_then(|wait| wait.first),
            )
            .min(),
        next_attempt_at: errors().filter_map(|error| error.retry_at).max(),
    })
}

/// What only the node, or another log, could tell.
pub fn gaps(digest: &LogDigest, findings: &[Finding], state: State) -> Vec<Gap> {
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
