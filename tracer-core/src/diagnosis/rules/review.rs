//! What holds for the findings of every rule: the order of the gates, and which steps are safe
//! and where.

use crate::diagnosis::case::Case;
use crate::model::{Basis, Cause, Command, Effect, Finding, Gate, NextStep, Risk, RunOn};

/// Only the first gate that is not passed is blamed. An obstacle at a later one will block next,
/// unless a call is already known to fail on it.
pub fn place_among_gates(case: &Case, finding: Finding) -> Option<Finding> {
    let is_ahead =
        case.gate.is_some() && finding.gate > case.gate && finding.basis == Basis::Inferred;
    // A volume that cannot leave the node keeps another pod from starting.
    let is_about_staging = finding.gate == Some(Gate::Cleanup) && finding.resource.is_some();
    match finding.effect {
        Effect::Delays if is_ahead => None,
        Effect::Blocks if is_ahead => Some(finding.effect(Effect::BlocksNext)),
        Effect::Blocks if case.keeps_object() && !is_about_staging => {
            Some(finding.effect(Effect::Leaks))
        }
        _ => Some(finding),
    }
}

/// An error that names the pod is quoted, where no finding has a better explanation.
pub fn quote_unexplained_error(case: &Case, findings: &mut [Finding]) {
    let is_explained = |it: &Finding| it.logged.is_some() || !it.holders.is_empty();
    if findings
        .iter()
        .any(|it| it.is_in_the_way() && is_explained(it))
    {
        return;
    }
    let first = findings.iter_mut().find(|finding| finding.is_in_the_way());
    if let Some((finding, quote)) = first.zip(case.unexplained_error()) {
        finding.logged = Some(quote);
        let doubt = "that error names the pod, but nothing on the node confirms or explains it";
        finding.evidence.push(doubt.to_owned());
    }
}

/// A step that destroys needs a pod that is being torn down, and is not merely waiting.
pub fn withhold_unsafe_steps(case: &Case, findings: Vec<Finding>) -> Vec<Finding> {
    let is_stuck = findings.iter().any(|finding| finding.blocking);
    let is_waiting = !is_stuck && findings.iter().any(Finding::is_in_the_way);
    let review = |finding: Finding| {
        let reason = match finding.effect {
            _ if finding
                .step
                .as_ref()
                .is_none_or(|step| step.risk != Risk::Destroys) =>
            {
                return finding;
            }
            _ if !case.life.is_ending() => "the pod is not known to be deleted",
            _ if case.is_teardown_only_logged() => {
                "only kubelet's log says that the pod is deleted"
            }
            Effect::Blocks => return finding,
            Effect::Leaks if !is_waiting => return finding,
            // The runtime itself has tried to do away with this disk, whatever else the pod waits for.
            Effect::Leaks if finding.cause == Cause::VhdAttached && finding.call.is_some() => {
                return finding;
            }
            Effect::BlocksNext if is_stuck => "the pod has not reached this gate",
            _ => "the pod is only waiting",
        };
        let command = if finding.holders.is_empty() {
            "why"
        } else {
            "holders"
        };
        let advice = format!("change nothing yet, since {reason}; to check again");
        finding.then(NextStep::reads(advice, case.podhold(command)))
    };
    findings.into_iter().map(review).collect()
}

/// Names the node on which a step runs. One without a shell gets a pod that has one.
pub fn locate_step(case: &Case, mut finding: Finding) -> Finding {
    let Some(step) = finding
        .step
        .as_mut()
        .filter(|step| step.run_on == RunOn::Node)
    else {
        return finding;
    };
    if case.talosctl().is_none() || finding.next_step.starts_with("podhold ") {
        step.node = Some(case.node.name.clone());
        return finding;
    }
    let shell = Command::new("kubectl -n kube-system debug")
        .arg(format!("node/{}", case.node.name.as_str()))
        .words("-it --profile=sysadmin --image=busybox --");
    step.run_on = RunOn::Anywhere;
    finding.next_step = format!("{} {}", String::from(shell), finding.next_step);
    finding
}
