//! A CSI driver answers NodeUnpublishVolume with an error, or does not answer it ([source]).
//!
//! [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/volume/csi/csi_mounter.go#L418

use super::csi_unavailable::BY_HAND;
use super::is_volume_explained;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::{CALL_TIMEOUT, ERROR_PERSISTS, OVERDUE};
use crate::model::{Basis, Cause, CulpritKind, Debounce, Effect, Finding, Gate, text};
use crate::node::observation::{CsiVolume, FailureKind, LoggedError, Operation, PendingOperation};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let findings = case.csi_volumes().filter_map(|(area, path, csi)| {
        let volume = area
            .volume_name()
            .filter(|volume| !is_volume_explained(case, volume, earlier))?;
        let is_its = |pending: &&PendingOperation| {
            pending.operation == Operation::UnmountVolume
                && case.volume_of(&pending.subject).as_ref() == Some(volume)
        };
        let call = DriverCall {
            name: "NodeUnpublishVolume",
            gate: Gate::Volumes,
            error: case.volume_error(volume),
            pending: case.pending().find(is_its),
        };
        let finding = call
            .finding(case, &format!("{area} cannot be released"), csi)?
            .at(&path);
        Some(Finding {
            resource: Some(case.csi_resource(Some(volume), csi)),
            ..finding
        })
    });
    findings.collect()
}

/// What kubelet has logged of one call to a driver.
pub struct DriverCall<'a> {
    pub name: &'static str,
    pub gate: Gate,
    pub error: Option<&'a LoggedError>,
    pub pending: Option<&'a PendingOperation>,
}

impl DriverCall<'_> {
    /// `None` if the log has nothing against the driver that runs now.
    pub fn finding(&self, case: &Case, what: &str, csi: &CsiVolume) -> Option<Finding> {
        let error = self
            .error
            .filter(|error| !case.has_driver_restarted(&csi.driver, error));
        let started = self
            .pending
            .and_then(|pending| pending.started)
            .map(|time| case.moment_of(time));
        let (call, driver) = (self.name, &csi.driver);
        let (cause, reason, effect) = match error.map(|error| (error, error.kind)) {
            // kubelet's own timeout has passed.
            Some((_, FailureKind::Timeout)) if !case.node.is_slow && case.has_been_at_gate() => (
                Cause::CsiError,
                format!("does not answer {call}"),
                Effect::Blocks,
            ),
            Some((error, FailureKind::DriverNotRegistered | FailureKind::Unreachable)) => (
                Cause::CsiUnavailable,
                "cannot be reached by kubelet".to_owned(),
                case.effect_of_error(error),
            ),
            Some((error, _)) => (
                Cause::CsiError,
                format!("fails {call}"),
                case.effect_of_error(error),
            ),
            None if case.now().since(started?) < ERROR_PERSISTS => return None,
            None => (
                Cause::CsiError,
                format!("has not answered {call} yet"),
                if case.has_lasted(started?, OVERDUE) && case.has_been_at_gate() {
                    Effect::Blocks
                } else {
                    Effect::Delays
                },
            ),
        };
        let culprit = case.driver_culprit(CulpritKind::CsiDriver, driver);
        let evidence = match (error, started) {
            (None, Some(started)) => format!(
                "kubelet made the call {} ago, and gives up on it after {}",
                text::age(case.now().since(started)),
                text::age(CALL_TIMEOUT)
            ),
            (error, _) => case.describe_run(error?),
        };
        let summary = format!("{what}: its driver {driver} {reason}");
        let finding = Finding::new(cause, self.gate, summary, case.read_log_of(&culprit))
            .effect(effect)
            .debounce(if effect == Effect::Blocks {
                Debounce::Brief
            } else {
                Debounce::Waiting
            })
            .blames(culprit)
            .basis(Basis::Logged)
            .quotes(error.map(LoggedError::quote))
            .evidence([evidence])
            .warning(Some(BY_HAND.to_owned()));
        Some(finding)
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn failing() -> Scenario {
        let node = Scenario::at(Gate::Volumes, 20).csi_volume();
        node.logs(
            Operation::UnmountVolume,
            FailureKind::Other,
            "no record of this volume",
        )
    }

    fn unanswered(waited: u64) -> Scenario {
        Scenario::at(Gate::Volumes, waited)
            .csi_volume()
            .pending(Operation::UnmountVolume, waited)
    }

    #[test]
    fn the_driver_answers_with_an_error() {
        assert_snapshot!(
            failing()
                .why()
                .is_stuck(Cause::CsiError)
                .blames(CulpritKind::CsiDriver, DRIVER)
        );
    }

    #[test]
    fn the_log_alone_shows_that_the_pod_is_being_torn_down() {
        failing().without_api().why().is_stuck(Cause::CsiError);
    }

    #[test]
    fn one_error_is_not_yet_a_fault() {
        failing().only_once().why().is_waiting(Cause::CsiError);
    }

    #[test]
    fn the_errors_of_a_driver_that_has_restarted_are_past() {
        failing()
            .change_process(DRIVER_PID, |it| it.started = ago(1))
            .why()
            .is_waiting(Cause::Unknown);
    }

    #[test]
    fn a_call_without_an_answer_blocks_only_after_kubelets_timeout() {
        assert_snapshot!(unanswered(60).why().is_waiting(Cause::CsiError));
        unanswered(140)
            .why()
            .is_stuck(Cause::CsiError)
            .blames(CulpritKind::CsiDriver, DRIVER);
    }

    #[test]
    fn a_holder_is_the_cause_of_the_drivers_error() {
        let node = failing()
            .process(Pid(812), "backup")
            .holds(Pid(812), &csi_mount());
        node.why()
            .is_stuck(Cause::Held)
            .blames(CulpritKind::Process, "backup");
    }
}
