//! What an answer of `podhold why -o json` has to be.

use std::path::Path;

use serde_json::{Value, json};
use tracer_core::model::{Cause, CulpritKind, Effect, Gate, Risk, State};

use crate::{Json, Outcome};

/// One finding. Its step only reads, unless the test says otherwise.
#[derive(Clone)]
pub struct Finding {
    pub pattern: Value,
    phrases: Vec<String>,
}

pub fn finding(effect: Effect, cause: Cause, gate: Gate, culprit: Value) -> Finding {
    let pattern = json!({
        "cause": cause, "gate": gate, "culprit": culprit,
        "effect": effect, "blocking": effect == Effect::Blocks, "step": {"risk": Risk::Reads},
    });
    Finding {
        pattern,
        phrases: Vec::new(),
    }
}

pub fn blocks(cause: Cause, gate: Gate, culprit: Value) -> Finding {
    finding(Effect::Blocks, cause, gate, culprit)
}

pub fn delays(cause: Cause, gate: Gate, culprit: Value) -> Finding {
    finding(Effect::Delays, cause, gate, culprit)
}

pub fn process(pid: i32) -> Value {
    json!({"kind": CulpritKind::Process, "pid": pid})
}

pub fn named(kind: CulpritKind, name: &str) -> Value {
    json!({"kind": kind, "name": name})
}

pub fn at(kind: CulpritKind, path: impl AsRef<Path>) -> Value {
    json!({"kind": kind, "path": path.as_ref()})
}

impl Finding {
    pub fn step(self, risk: Risk) -> Self {
        self.with(json!({"step": {"risk": risk}}))
    }

    /// Adds to the pattern.
    pub fn with(mut self, fields: Value) -> Self {
        for (name, value) in fields.as_object().expect("fields") {
            self.pattern[name] = value.clone();
        }
        self
    }

    /// Some field has to hold this text.
    pub fn saying(mut self, phrase: &str) -> Self {
        self.phrases.push(phrase.to_owned());
        self
    }

    pub fn is_blocking(&self) -> bool {
        self.pattern["blocking"] == true
    }

    fn check(&self, found: &Value) -> Result<(), String> {
        let mut fields = self.pattern.as_object().into_iter().flatten();
        if let Some((name, wanted)) =
            fields.find(|(name, wanted)| !found.matches(&json!({*name: wanted})))
        {
            return Err(format!(
                "{name} of {} is {}, not {wanted}",
                found["cause"], found[name]
            ));
        }
        match self
            .phrases
            .iter()
            .find(|phrase| !found.to_string().contains(*phrase))
        {
            Some(phrase) => Err(format!("{} does not say {phrase:?}", found["cause"])),
            None => Ok(()),
        }
    }
}

pub enum Expected {
    /// All of the findings, in their order, and the pod's state if one pod is asked about.
    Exactly(State, Vec<Finding>),
    /// Nothing blocks and no step destroys. It is for pods that move on while podhold looks.
    NotStuck,
}

impl From<Finding> for Expected {
    fn from(finding: Finding) -> Self {
        vec![finding].into()
    }
}

impl From<Vec<Finding>> for Expected {
    fn from(findings: Vec<Finding>) -> Self {
        let state = match findings.first() {
            None => State::Running,
            Some(first) if first.is_blocking() => State::Stuck,
            Some(_) => State::TearingDown,
        };
        Self::Exactly(state, findings)
    }
}

/// Those of the pods, and then those of the node.
pub fn findings_in(report: &Value) -> Vec<&Value> {
    let of_pods = report["pods"]
        .items()
        .iter()
        .flat_map(|pod| pod["findings"].items());
    of_pods.chain(report["node_findings"].items()).collect()
}

/// Whether a finding, or its record, calls a pod stuck or advises harm.
pub fn is_alarm(finding: &Value) -> bool {
    finding.field("blocking") == true || finding["step"].field("risk") == &json!(Risk::Destroys)
}

impl Expected {
    pub fn findings(&self) -> &[Finding] {
        match self {
            Self::Exactly(_, findings) => findings,
            Self::NotStuck => &[],
        }
    }

    pub fn exit_status(&self) -> i32 {
        let is_running = matches!(self, Self::Exactly(State::Running, _));
        (!is_running && self.findings().iter().any(Finding::is_blocking)).into()
    }

    /// Says what is wrong with an answer.
    pub fn check(&self, answer: &Outcome, is_of_one_pod: bool) -> Result<(), String> {
        let report: Value = answer
            .stdout
            .parse()
            .map_err(|_| format!("no report\n{answer}"))?;
        let found = findings_in(&report);
        match self {
            Self::NotStuck => {
                if let Some(alarm) = found.iter().find(|finding| is_alarm(finding)) {
                    return Err(format!("a false alarm: {}", alarm["summary"]));
                }
            }
            Self::Exactly(state, findings) => {
                if found.len() != findings.len() {
                    let causes = Value::from_iter(found.iter().map(|it| it["cause"].clone()));
                    return Err(format!("the findings are {causes}, not {}", findings.len()));
                }
                for (finding, found) in findings.iter().zip(&found) {
                    finding.check(found)?;
                }
                if is_of_one_pod {
                    check_status(&report["pods"][0], *state, found.first().copied())?;
                }
            }
        }
        if answer.code != Some(self.exit_status()) {
            return Err(format!("the exit status is {:?}", answer.code));
        }
        Ok(())
    }
}

/// A pod that is being torn down is at the gate of its first finding.
fn check_status(verdict: &Value, state: State, first: Option<&Value>) -> Result<(), String> {
    if verdict["state"] != json!(state) {
        return Err(format!("the state is {}, not {state}", verdict["state"]));
    }
    let gate = first
        .filter(|_| state != State::Running)
        .map(|first| &first["gate"]);
    if verdict["gate"].get("name") != gate {
        return Err(format!(
            "the pod's gate is {}, not {gate:?}",
            verdict["gate"]
        ));
    }
    Ok(())
}
