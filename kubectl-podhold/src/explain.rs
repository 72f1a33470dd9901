//! What the API server alone can tell of a pod.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;
use tracer_core::model::text::{self, printable};
use tracer_core::model::{Command, State};

use crate::answer::{Answer, Body};
use crate::cli::Format;
use crate::objects::{Node, Pod};

/// The health of a pod's node.
pub enum Standing {
    /// Ready, or not for the user to know.
    Fine,
    /// kubelet reports, and says that something is wrong.
    NotReady(String),
    Unreachable(String),
    Gone,
}

impl Standing {
    pub fn of(node: Option<Node>) -> Self {
        let Some(node) = node else { return Self::Gone };
        let Some(ready) = node.status.condition("Ready") else {
            return Self::Unreachable("its kubelet has never reported".to_owned());
        };
        let since =
            (ready.last_transition_time).map_or_else(String::new, |at| format!(" since {at:.0}"));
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

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Cause {
    Finalizer,
    NodeUnreachable,
    NodeNotReady,
}

#[derive(Serialize)]
struct Finding {
    cause: Cause,
    summary: String,
    evidence: Vec<String>,
    advice: String,
    next_step: String,
    warning: Option<&'static str>,
}

pub struct Explanation<'a> {
    pod: &'a Pod,
    findings: Vec<Finding>,
    /// What is to be said in place of a finding.
    remark: Option<String>,
    /// Why the node was not heard.
    gap: Option<String>,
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
            findings: Vec::from_iter(finalizer(pod)),
            remark: Some(remark),
            gap: None,
        }
    }

    /// `None` if only the node can say. `silence` is why it has not.
    pub fn of(pod: &'a Pod, node: &str, standing: &Standing, silence: &str) -> Option<Self> {
        let is_released = pod.metadata.deletion_grace_period_seconds == Some(0);
        let findings: Vec<_> = match is_released {
            true => Vec::from_iter(finalizer(pod)),
            false => Vec::from_iter(sick_node(node, standing)),
        };
        (!findings.is_empty()).then(|| Self {
            pod,
            findings,
            remark: None,
            gap: Some(format!("not seen: the node {node}: {silence}")),
        })
    }

    fn state(&self) -> State {
        match (self.pod.is_deleted(), self.findings.is_empty()) {
            (false, _) => State::Running,
            (true, true) => State::TearingDown,
            (true, false) => State::Stuck,
        }
    }

    pub fn answer(&self, format: Format) -> Answer {
        Answer {
            is_blocked: self.state() == State::Stuck,
            body: match format {
                Format::Text => Body::Text(self.text()),
                Format::Json => Body::Json(self.json()),
            },
        }
    }

    fn json(&self) -> serde_json::Value {
        let findings = self.findings.iter().map(|finding| {
            let mut json = json!(finding);
            (json["blocking"], json["effect"]) = (true.into(), "blocks".into());
            (json["basis"], json["holders"]) = ("inferred".into(), json!([]));
            json
        });
        let (metadata, gaps) = (&self.pod.metadata, self.gap.as_slice());
        json!({"gaps": gaps, "pods": [{
            "uid": metadata.uid, "namespace": metadata.namespace, "name": metadata.name,
            "state": self.state(), "phase": null, "remark": self.remark,
            "unscheduled": self.pod.spec.node_name.is_none(),
            "findings": findings.collect::<Vec<_>>(), "gaps": gaps,
        }]})
    }

    fn text(&self) -> String {
        const STRONG: Style = Style::new().bold();
        const FAINT: Style = Style::new().dimmed();
        let paint = |style: Style, text: &str| format!("{style}{}{style:#}", printable(text));
        let metadata = &self.pod.metadata;
        let state = match self.state() {
            State::Stuck => paint(AnsiColor::Red.on_default().bold(), "stuck"),
            State::Running => "not being deleted".to_owned(),
            _ => "being deleted".to_owned(),
        };
        let mut out = format!(
            "{}  {}  {state}",
            paint(STRONG, &self.pod.title()),
            metadata.uid
        );
        if let Some(deadline) = metadata.deletion_timestamp {
            let grace =
                SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
            let age = Timestamp::now()
                .duration_since(deadline)
                .saturating_add(grace);
            let _ = write!(
                out,
                " for {}",
                text::age(age.try_into().unwrap_or_default())
            );
        }
        if let Some(remark) = &self.remark {
            let _ = write!(out, "; {}", printable(remark));
        }
        if !self.pod.is_deleted() && !self.findings.is_empty() {
            out += "; if it were deleted now, this would block it:";
        }
        out.push('\n');
        for finding in &self.findings {
            let cause = format!(
                "[{}, inferred]",
                json!(finding.cause).as_str().unwrap_or_default()
            );
            let _ = writeln!(
                out,
                "\n  {}  {}",
                paint(STRONG, &finding.summary),
                paint(FAINT, &cause)
            );
            let mut row = |label: &str, style: Style, text: &str| {
                let _ = writeln!(out, "  {FAINT}{label:8}{FAINT:#} {}", paint(style, text));
            };
            for line in &finding.evidence {
                row("evidence", Style::new(), line);
            }
            row("fix", Style::new(), &format!("{}:", finding.advice));
            row("", AnsiColor::Cyan.on_default(), &finding.next_step);
            if let Some(warning) = finding.warning {
                row("warning", AnsiColor::Yellow.on_default(), warning);
            }
        }
        if let Some(gap) = &self.gap {
            let _ = writeln!(out, "\n{}", paint(FAINT, gap));
        }
        out
    }
}

fn finalizer(pod: &Pod) -> Option<Finding> {
    let metadata = &pod.metadata;
    let first = metadata.finalizers.first()?;
    let kubectl = Command::new("kubectl -n").arg(&metadata.namespace);
    let next_step = match cfg!(windows) {
        // Each version of PowerShell passes quotes to a program in its own way.
        true => kubectl.words("edit pod").arg(&metadata.name),
        false => (kubectl.words("patch pod").arg(&metadata.name))
            .words("--type=json -p")
            .arg(tracer_core::model::finalizer_removal(first)),
    };
    let noun = if metadata.finalizers.len() == 1 {
        "finalizer"
    } else {
        "finalizers"
    };
    let evidence = pod.spec.node_name.as_ref().map(|_| {
        "its grace period is 0: kubelet has finished with it, or it was deleted by force".to_owned()
    });
    Some(Finding {
        cause: Cause::Finalizer,
        summary: format!(
            "the object is kept by the {noun} {}",
            metadata.finalizers.join(", ")
        ),
        evidence: Vec::from_iter(evidence),
        advice: format!(
            "see why the controller of {first} has not removed it; only if that controller is gone for good"
        ),
        next_step: next_step.into(),
        warning: Some("removing it skips the clean-up that it stands for"),
    })
}

fn sick_node(node: &str, standing: &Standing) -> Option<Finding> {
    let describe = || Command::new("kubectl describe node").arg(node).into();
    Some(match standing {
        Standing::Fine => return None,
        Standing::NotReady(evidence) => Finding {
            cause: Cause::NodeNotReady,
            summary: format!("its node {node} is not ready"),
            evidence: vec![evidence.clone()],
            advice: "repair the node, and kubelet will go on with the teardown".to_owned(),
            next_step: describe(),
            warning: None,
        },
        Standing::Unreachable(evidence) => Finding {
            cause: Cause::NodeUnreachable,
            summary: format!("its node {node} is unreachable, and only its kubelet can confirm that the pod has stopped"),
            evidence: vec![evidence.clone()],
            advice: "bring the node or its kubelet back; only if you know that it is powered off".to_owned(),
            next_step: (Command::new("kubectl taint node").arg(node))
                .words("node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
                .into(),
            warning: Some("the pod may still run there; the taint or --force would let a second copy use its volumes"),
        },
        Standing::Gone => Finding {
            cause: Cause::NodeUnreachable,
            summary: format!("its node {node} is no longer in the cluster"),
            evidence: Vec::new(),
            advice: "the controller manager removes such a pod within about a minute; if it does not, see whether that runs".to_owned(),
            next_step: "kubectl -n kube-system get lease kube-controller-manager -o yaml".to_owned(),
            warning: None,
        },
    })
}
