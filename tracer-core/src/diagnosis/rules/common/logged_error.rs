//! kubelet or the runtime keeps logging an error that nothing on the node explains.

use std::collections::BTreeSet;

use super::{is_explained_up_to, is_volume_explained};
use crate::diagnosis::case::Case;
use crate::diagnosis::logged;
use crate::model::{CulpritKind, Debounce, Effect, Finding, Gate, LogWriter};
use crate::node::observation::{FailureKind, LoggedError, Operation};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let Some(gate) = case.gate else {
        return Vec::new();
    };
    let mut errors: Vec<&LoggedError> = case
        .errors
        .iter()
        .copied()
        .filter(|error| names_a_cause(case, error) && !is_explained(case, gate, error, earlier))
        .collect();
    // One failed request is logged at several layers, and the innermost says most.
    errors.sort_by_key(|error| std::cmp::Reverse((error.writer == LogWriter::Kubelet, error.last)));
    let mut seen = BTreeSet::new();
    errors.retain(|error| seen.insert(case.volume_of(&error.subject)));
    errors
        .into_iter()
        .map(|error| finding(case, gate, error))
        .collect()
}

fn names_a_cause(case: &Case, error: &LoggedError) -> bool {
    let is_of_runtime = matches!(
        error.operation,
        Operation::StopContainer | Operation::StopSandbox
    );
    match error.kind {
        // Where `vol_data.json` was not read, as on Windows, only the log names the driver.
        FailureKind::Timeout => {
            error.operation == Operation::UnmountVolume && error.subject.driver.is_some()
        }
        // Whether the runtime can be reached now is known first hand.
        FailureKind::Unreachable if is_of_runtime => false,
        _ => error.operation != Operation::AwaitUnmounts && !case.has_obstacle_gone(error),
    }
}

fn is_explained(case: &Case, gate: Gate, error: &LoggedError, earlier: &[Finding]) -> bool {
    let own_gate = error.operation.gate();
    match (own_gate, &case.volume_of(&error.subject)) {
        (Gate::Volumes, Some(volume)) => {
            let is_csi = case
                .csi_volumes()
                .any(|(area, ..)| area.volume_name() == Some(volume));
            is_csi || !case.has_volume(volume) || is_volume_explained(case, volume, earlier)
        }
        _ if own_gate <= Gate::Sandbox => {
            gate > Gate::Sandbox || is_explained_up_to(Gate::Sandbox, earlier)
        }
        _ => own_gate != gate || !earlier.is_empty(),
    }
}

fn finding(case: &Case, gate: Gate, error: &LoggedError) -> Finding {
    let finding = logged::finding(error, case.log_of(error.writer));
    let effect = if gate == Gate::Cleanup {
        Effect::Leaks
    } else {
        case.effect_of_error(error)
    };
    let culprit = match finding.culprit.clone() {
        Some(culprit) if culprit.kind == CulpritKind::Runtime => Some(case.runtime_culprit()),
        culprit => culprit,
    };
    let debounce = if case.persists(error) {
        Debounce::Brief
    } else {
        Debounce::Waiting
    };
    Finding {
        culprit,
        evidence: vec![case.describe_run(error)],
        ..finding.effect(effect).debounce(debounce)
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn failing() -> Scenario {
        let node = Scenario::at(Gate::Sandbox, 20);
        node.logs(
            Operation::StopSandbox,
            FailureKind::Other,
            "ttrpc: closed; $(reboot)",
        )
        .change_error(|it| it.is_answer = true)
    }

    #[test]
    fn an_error_that_repeats_is_quoted() {
        let why = failing().why();
        assert!(why.0.is_blocked());
        assert_eq!(why.first().basis, Basis::Logged);
        assert_snapshot!(why.blames(CulpritKind::Runtime, "containerd"));
    }

    #[test]
    fn on_windows_the_log_alone_names_a_csi_driver() {
        for (kind, cause) in [
            (FailureKind::Other, Cause::CsiError),
            (FailureKind::Timeout, Cause::CsiError),
            (FailureKind::DriverNotRegistered, Cause::CsiUnavailable),
        ] {
            Scenario::windows_at(Gate::Volumes, 300)
                .logs(
                    Operation::UnmountVolume,
                    kind,
                    "RemoveSmbGlobalMapping failed",
                )
                .change_error(|it| {
                    (it.is_answer, it.subject.driver) = (true, Some(Name::new(DRIVER)));
                })
                .why()
                .is_stuck(cause)
                .blames(CulpritKind::CsiDriver, DRIVER);
        }
    }

    #[test]
    fn one_error_does_not_block() {
        assert!(!failing().only_once().why().0.is_blocked());
    }

    #[test]
    fn an_error_at_a_gate_that_the_pod_has_passed_is_none() {
        failing()
            .advance(Gate::Volumes, 1)
            .why()
            .is_waiting(Cause::Unknown);
    }

    #[test]
    fn an_error_from_before_kubelets_restart_is_none() {
        let node = failing().change_error(|it| it.last = Some(wall_ago(12)));
        node.change_process(KUBELET, |it| it.started = ago(8))
            .why()
            .is_waiting(Cause::Unknown);
    }
}
