//! What the API server alone can tell of a pod.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tracer_core::model::{
    Cause, Command, Culprit, CulpritKind, Effect, Finding, Gap, Gate, GateStatus, Name,
    Nanoseconds, NextStep, PodRef, PodUid, Report, State, Status, Verdict, finalizer_removal,
};
use tracer_core::node::api_objects::{Node, Pod};

use crate::answer::{self, Answer};

const OVERDUE: SignedDuration = SignedDuration::from_secs(132);

pub enum NodeHealth {
    /// Ready, or not for the user to know.
    Fine,
    /// kubelet reports, and says that something is wrong.
    NotReady(String),
    Unreachable(String),
    Gone,
}

impl NodeHealth {
    pub fn of(node: Option<&Node>) -> Self {
        let Some(node) = node else { return Self::Gone };
        let Some(ready) = node.status.condition("Ready") else {
            return Self::Unreachable("its kubelet has never reported".to_owned());
        };
        let since = ready.last_transition_time;
        let since = since.map_or_else(String::new, |at| format!(" since {at:.0}"));
        let evidence = format!(
            "its Ready condition is {}{since}: {}",
            ready.status, ready.message
        );
        match &*ready.status {
            "True" => Self::Fine,
            "False" => Self::NotReady(evidence),
            _ => Self::Unreachable(evidence),
        }
    }

    /// A port-forward goes through kubelet.
    pub fn may_answer(&self) -> bool {
        matches!(self, Self::Fine | Self::NotReady(_))
    }
}

pub struct Explanation<'a> {
    pod: &'a Pod,
    finding: Option<Finding>,
    /// What is to be said in place of a finding.
    remark: Option<String>,
    /// Why the node was not heard.
    gap: Option<Gap>,
}

impl<'a> Explanation<'a> {
    pub fn of_unscheduled(pod: &'a Pod) -> Self {
        let mut remark = "it was never scheduled, so no node has anything of it".to_owned();
        let why = pod.status.condition("PodScheduled");
        if let Some(why) = why.filter(|why| !why.message.is_empty()) {
            remark += &format!(" ({})", why.message);
        }
        Self {
            pod,
            finding: finalizer(pod),
            remark: Some(remark),
            gap: None,
        }
    }

    /// `None` if only the node can say. `silence` is why it has not.
    pub fn of(pod: &'a Pod, node: &str, health: &NodeHealth, silence: &str) -> Option<Self> {
        let finding = if pod.metadata.deletion_grace_period_seconds == Some(0) {
            finalizer(pod)
        } else {
            sick_node(node, health, is_overdue(pod))
        };
        Some(Self {
            pod,
            finding: Some(finding?),
            remark: None,
            gap: Some(Gap::Other(format!("the node {node} ({silence})"))),
        })
    }

    pub fn answer(self) -> Result<Answer> {
        let report = Report {
            gaps: Vec::from_iter(self.gap.clone()),
            notes: Vec::from_iter(self.remark.clone()),
            pods: vec![Verdict {
                status: self.status()?,
                findings: Vec::from_iter(self.finding),
            }],
            ..answer::empty()
        };
        let mut answer = Answer::of(report)?;
        let pod = &mut answer.document.pods[0];
        pod["remark"] = json!(self.remark);
        pod["unscheduled"] = json!(self.pod.spec.node_name.is_none());
        // With no pod named, it would not say which of the merged pods it is about.
        answer.document.notes.clear();
        Ok(answer)
    }

    fn status(&self) -> Result<Status> {
        let metadata = &self.pod.metadata;
        let state = match &self.finding {
            _ if !self.pod.is_deleted() => State::Running,
            Some(finding) if finding.blocking => State::Stuck,
            _ => State::TearingDown,
        };
        let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
        let started_at = metadata
            .deletion_timestamp
            .and_then(|end| end.checked_sub(grace).ok());
        let elapsed = started_at.map(|start| Timestamp::now().duration_since(start));
        let gate = self
            .finding
            .as_ref()
            .filter(|_| self.pod.is_deleted())
            .and_then(|finding| {
                Some(GateStatus {
                    name: finding.gate?,
                    owner: finding.culprit.clone()?,
                    since: None,
                    next_attempt_at: None,
                })
            });
        Ok(Status {
            pod: PodRef {
                uid: PodUid::parse(&metadata.uid)
                    .with_context(|| format!("{} has no valid UID", self.pod.title()))?,
                namespace: Some(Name::new(&metadata.namespace)),
                name: Some(Name::new(&metadata.name)),
                name_guessed: false,
            },
            state,
            phase: None,
            gate,
            reason: None,
            never_started: false,
            ignores_sigterm: false,
            started_at,
            elapsed: elapsed.map(|time| Nanoseconds(time.try_into().unwrap_or_default())),
            gaps: Vec::from_iter(self.gap.clone()),
        })
    }
}

/// Whether its grace period, and then the time that silence is given, have both passed.
fn is_overdue(pod: &Pod) -> bool {
    let end_of_grace = pod.metadata.deletion_timestamp;
    let due = end_of_grace.and_then(|end| end.checked_add(OVERDUE).ok());
    due.is_some_and(|due| due < Timestamp::now())
}

fn finalizer(pod: &Pod) -> Option<Finding> {
    let metadata = &pod.metadata;
    let first = metadata.finalizers.first()?;
    let kubectl = Command::new("kubectl -n").arg(&metadata.namespace);
    let removal = format!(
        "see why the controller of {first} has not removed it; only if that controller is gone for good"
    );
    let next = if !pod.is_deleted() {
        let advice = format!("make sure that the controller of {first} runs");
        NextStep::reads(advice, kubectl.words("describe pod").arg(&metadata.name))
    } else if cfg!(windows) {
        // Each version of PowerShell passes quotes to a program in its own way.
        NextStep::destroys(removal, kubectl.words("edit pod").arg(&metadata.name))
    } else {
        let patch = kubectl.words("patch pod").arg(&metadata.name);
        NextStep::destroys(
            removal,
            patch.words("--type=json -p").arg(finalizer_removal(first)),
        )
    };
    let noun = if metadata.finalizers.len() == 1 {
        "finalizer"
    } else {
        "finalizers"
    };
    let summary = format!(
        "the object is kept by the {noun} {}",
        metadata.finalizers.join(", ")
    );
    let mut finding = Finding::new(Cause::Finalizer, Gate::Finalizers, summary, next)
        .blames(Culprit::named(CulpritKind::Finalizer, first));
    finding
        .evidence
        .extend(pod.spec.node_name.as_ref().map(|_| {
            "its grace period is 0: kubelet has finished with it, or it was deleted by force"
                .to_owned()
        }));
    let warning = "removing it skips the clean-up that it stands for";
    finding.warning = pod.is_deleted().then(|| warning.to_owned());
    Some(finding)
}

/// A kubelet that does not report cannot end the pod. One that reports a problem often still
/// does, and so does the pod garbage collector for a node that is gone, so those get time.
fn sick_node(node: &str, health: &NodeHealth, is_overdue: bool) -> Option<Finding> {
    let describe =
        |advice| NextStep::reads(advice, Command::new("kubectl describe node").arg(node));
    let finding = |cause, summary, next| Finding::new(cause, Gate::PodWorker, summary, next);
    let effect = if is_overdue {
        Effect::Blocks
    } else {
        Effect::Delays
    };
    Some(match health {
        NodeHealth::Fine => return None,
        NodeHealth::NotReady(evidence) => {
            let summary = format!("its node {node} is not ready");
            let next = describe("see what kubelet says is wrong with the node");
            let mut finding = finding(Cause::NodeNotReady, summary, next).effect(effect);
            // Only the node could say at which gate the pod is.
            (finding.gate, finding.phase) = Default::default();
            finding.evidence.push(evidence.clone());
            finding
        }
        NodeHealth::Unreachable(evidence) => {
            let summary = format!(
                "its node {node} is unreachable, and only its kubelet can confirm that the pod has stopped"
            );
            let next = describe("find out whether the machine is down or only cut off");
            let mut finding =
                finding(Cause::NodeUnreachable, summary, next).blames(Culprit::kubelet());
            finding.evidence.push(evidence.clone());
            finding.warning = Some(
                "the pod may still run there, so --force could let a second copy use its volumes. \
                 Only if you know that the node is powered off, give it the taint \
                 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
                    .to_owned(),
            );
            finding
        }
        NodeHealth::Gone => {
            let summary = format!("its node {node} is no longer in the cluster");
            let next = NextStep::reads(
                "the controller manager removes such a pod within about a minute; if it does not, see whether that runs",
                Command::new("kubectl -n kube-system get lease kube-controller-manager -o yaml"),
            );
            finding(Cause::NodeUnreachable, summary, next).effect(effect)
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Its grace period ended this many seconds ago, if it is deleted.
    fn pod(grace_ended: Option<i64>) -> Pod {
        let end = grace_ended.map(|ago| Timestamp::now() - SignedDuration::from_secs(ago));
        let metadata = json!({
            "uid": "9f00", "namespace": "shop", "name": "web-0", "finalizers": ["a.io/keep"],
            "deletionTimestamp": end, "deletionGracePeriodSeconds": end.map(|_| 30),
        });
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    fn explain(pod: &Pod, health: &NodeHealth) -> (bool, Value) {
        let answer = Explanation::of(pod, "node-a", health, "no daemon")
            .unwrap()
            .answer()
            .unwrap();
        assert!(
            answer
                .text()
                .contains("Not checked: the node node-a (no daemon)")
        );
        (answer.is_blocked, answer.document.pods[0].clone())
    }

    #[test]
    fn a_sick_node_blocks_once_the_pod_is_overdue_and_no_step_changes_anything() {
        let not_ready = NodeHealth::NotReady("PLEG".into());
        let unreachable = NodeHealth::Unreachable("no status".into());
        for (health, grace_ended, state) in [
            (&not_ready, None, "running"),
            (&not_ready, Some(5), "tearing_down"),
            (&not_ready, Some(600), "stuck"),
            (&NodeHealth::Gone, Some(5), "tearing_down"),
            (&NodeHealth::Gone, Some(600), "stuck"),
            (&unreachable, None, "running"),
            (&unreachable, Some(-20), "stuck"),
        ] {
            let (is_blocked, verdict) = explain(&pod(grace_ended), health);
            assert_eq!(
                (verdict["state"].as_str(), is_blocked),
                (Some(state), state == "stuck")
            );
            assert_eq!(
                verdict["findings"][0]["step"],
                json!({"run_on": "anywhere", "risk": "reads"})
            );
        }
        assert!(Explanation::of(&pod(Some(600)), "node-a", &NodeHealth::Fine, "").is_none());
    }

    #[test]
    fn a_finalizer_is_removed_only_from_a_pod_that_is_deleted() {
        for (grace_ended, risk) in [(None, "reads"), (Some(5), "destroys")] {
            let answer = Explanation::of_unscheduled(&pod(grace_ended))
                .answer()
                .unwrap();
            let verdict = &answer.document.pods[0];
            assert_eq!(answer.is_blocked, grace_ended.is_some());
            assert_eq!(verdict["unscheduled"], true);
            assert_eq!(verdict["findings"][0]["culprit"]["name"], "a.io/keep");
            assert_eq!(verdict["findings"][0]["step"]["risk"], risk);
        }
    }
}
