//! A finalizer keeps the object.

use super::some_of;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::ERROR_PERSISTS;
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, Name, NextStep,
};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let is_reached = case.gate == Some(Gate::Finalizers);
    // Most finalizers go by themselves, so one that lies ahead matters only to a pod that is stuck.
    let is_of_note = if is_reached {
        !earlier
            .iter()
            .any(|finding| finding.cause == Cause::WebhookRejects)
    } else {
        earlier.iter().any(|finding| finding.blocking)
    };
    Vec::from_iter(finding(case, is_reached).filter(|_| is_of_note))
}

fn finding(case: &Case, is_reached: bool) -> Option<Finding> {
    let pod = case.api.filter(|pod| pod.deletion.is_some())?;
    let first = pod.finalizers.first()?;
    let noun = if pod.finalizers.len() == 1 {
        "finalizer"
    } else {
        "finalizers"
    };
    let names = some_of(&pod.finalizers);
    let summary = if is_reached {
        format!("the node is finished; the object is kept by the {noun} {names}")
    } else {
        format!("once the node is finished, the object waits for the {noun} {names}")
    };
    let kubectl = Command::new("kubectl -n").arg(&pod.name.namespace);
    let next = NextStep::destroys(
        format!(
            "see why the controller of {first} has not removed it; only if that controller is \
             gone for good, remove it"
        ),
        (case.terms().remove_finalizer)(kubectl, &pod.name.name, first),
    );
    // A controller removes its own within moments of kubelet's last status.
    let has_had_time = case
        .gate_since()
        .is_none_or(|since| case.has_lasted(since, ERROR_PERSISTS));
    let all: Vec<String> = pod.finalizers.iter().map(Name::to_string).collect();
    let finding = Finding::new(Cause::Finalizer, Gate::Finalizers, summary, next)
        .blames(Culprit::named(CulpritKind::Finalizer, first))
        .effect(if has_had_time || !is_reached {
            Effect::Blocks
        } else {
            Effect::Delays
        })
        .debounce(Debounce::Transient)
        .evidence(is_reached.then(|| "no process, volume or cgroup of the pod is left".to_owned()))
        .evidence([format!("its finalizers: {}", all.join(", "))])
        .warning(
            is_reached.then(|| "removing it skips the clean-up that it stands for".to_owned()),
        );
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn kept(gate: Gate, waited: u64) -> Scenario {
        Scenario::at(gate, waited)
            .with(|it| it.object().finalizers.push(Name::new("example.com/backup")))
    }

    #[test]
    fn a_finalizer_keeps_the_object() {
        let why = kept(Gate::Finalizers, 60).why();
        assert_snapshot!(
            why.is_stuck(Cause::Finalizer)
                .blames(CulpritKind::Finalizer, "example.com/backup")
        );
    }

    #[test]
    fn its_controller_gets_a_moment() {
        let node = kept(Gate::Finalizers, 1);
        let mut engine = node.start(crate::Mode::Once, ago(1));
        node.scan(&mut engine, ago(0));
        Answer::checked(engine.verdicts()).is_waiting(Cause::Finalizer);
    }

    #[test]
    fn one_that_lies_ahead_is_not_blamed() {
        kept(Gate::Volumes, 5).why().is_waiting(Cause::Unknown);
    }
}
