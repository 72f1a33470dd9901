//! One reason why a pod has not gone away.

use serde::{Deserialize, Serialize};

use super::call::{Errno, Op};
use super::holder::Holder;
use super::path::NodePath;
use super::phase::Phase;
use super::shell::Command;
use super::time::Nanoseconds;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Held,
    NestedMount,
    BusyUnexplained,
    NotAttempted,
    Undeletable,
    HungFilesystem,
    BrokenMount,
    GracePeriod,
    Unkillable,
    PrestopHook,
    NetworkTeardown,
    CsiUnavailable,
    CgroupBusy,
    RuntimeUnresponsive,
    RuntimeMismatch,
    KubeletStalled,
    Finalizer,
    Slow,
    LeakedMount,
    MountExplosion,
    VhdAttached,
    DeletePending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Teardown cannot finish until someone acts.
    Blocks,
    /// It ends by itself.
    Delays,
    /// The pod goes, and something stays behind on the node.
    Leaks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The call was traced.
    Observed,
    /// It follows from present state.
    Inferred,
}

/// How long a finding has to stand before it is believed. A healthy teardown passes
/// through many states that would be faults if they lasted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Debounce {
    None,
    /// A fact of structure: at once from a cold start, after a second live.
    Brief,
    /// Nothing is happening: at once from a cold start, after five seconds live.
    Idle,
    /// Often over in a moment: after a second look from a cold start, five seconds live.
    Transient,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FailedCall {
    pub op: Op,
    /// `None` for a call that has not returned.
    pub error: Option<Errno>,
    /// As traced; 0 for a call that has not been seen.
    pub attempts: u32,
    /// Estimated from kubelet's back-off.
    #[serde(rename = "next_attempt_in_ns", skip_serializing_if = "Option::is_none")]
    pub next_attempt_in: Option<Nanoseconds>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub phase: Phase,
    pub blocking: bool,
    pub effect: Effect,
    pub basis: Basis,
    pub path: Option<NodePath>,
    pub summary: String,
    pub call: Option<FailedCall>,
    pub holders: Vec<Holder>,
    pub evidence: Vec<String>,
    /// What the next step does.
    pub advice: String,
    /// A command to paste.
    pub next_step: String,
    /// What waiting, or the obvious shortcut, would cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    #[serde(rename = "grace_left_ns", skip_serializing_if = "Option::is_none")]
    pub grace_left: Option<Nanoseconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files_per_second: Option<u64>,
    #[serde(skip)]
    pub(crate) debounce: Debounce,
    /// Tells findings of one cause apart where their path does not.
    #[serde(skip)]
    pub(crate) subject: String,
    /// A change in it is worth a new record.
    #[serde(skip)]
    pub(crate) revision: u64,
}

impl Finding {
    /// A blocking, inferred fact.
    pub(crate) fn new(cause: Cause, phase: Phase, summary: String, fix: NextStep) -> Self {
        Self {
            cause,
            phase,
            blocking: true,
            effect: Effect::Blocks,
            basis: Basis::Inferred,
            path: None,
            summary,
            call: None,
            holders: Vec::new(),
            evidence: Vec::new(),
            advice: fix.advice,
            next_step: fix.command.into(),
            warning: None,
            grace_left: None,
            files_per_second: None,
            debounce: Debounce::Brief,
            subject: String::new(),
            revision: 0,
        }
    }

    pub(crate) fn at(mut self, path: &NodePath) -> Self {
        self.path = Some(path.clone());
        self
    }

    pub(crate) fn about(mut self, subject: impl ToString) -> Self {
        self.subject = subject.to_string();
        self
    }

    pub(crate) fn effect(mut self, effect: Effect) -> Self {
        self.effect = effect;
        self.blocking = effect == Effect::Blocks;
        self
    }

    pub(crate) fn debounce(mut self, debounce: Debounce) -> Self {
        self.debounce = debounce;
        self
    }

    pub(crate) fn evidence(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    pub(crate) fn holders(mut self, holders: Vec<Holder>) -> Self {
        self.holders = holders;
        self
    }

    pub(crate) fn warning(mut self, warning: Option<String>) -> Self {
        self.warning = warning;
        self
    }

    pub(crate) fn basis(mut self, basis: Basis) -> Self {
        self.basis = basis;
        self
    }

    /// Rests the finding on a traced call, if there is one.
    pub(crate) fn traced(mut self, call: Option<FailedCall>) -> Self {
        if call.is_some() {
            self.call = call;
            self.basis = Basis::Observed;
            self.debounce = Debounce::None;
        }
        self
    }
}

/// The smallest safe next step.
pub(crate) struct NextStep {
    advice: String,
    command: Command,
}

impl NextStep {
    pub fn new(advice: impl Into<String>, command: Command) -> Self {
        Self {
            advice: advice.into(),
            command,
        }
    }
}

/// The JSON patch that removes a pod's first finalizer, and fails if that is no longer `name`.
pub fn finalizer_removal(name: &str) -> String {
    format!(
        r#"[{{"op":"test","path":"/metadata/finalizers/0","value":{name:?}}},{{"op":"remove","path":"/metadata/finalizers/0"}}]"#
    )
}
