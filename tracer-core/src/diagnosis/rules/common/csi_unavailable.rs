//! A volume's CSI driver is gone, so nothing can unpublish the volume.

use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Culprit, CulpritKind, Debounce, Finding, Gate, NextStep};
use crate::node::observation::LoggedError;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let findings = case.csi_volumes().filter_map(|(area, path, csi)| {
        let reason = case.node.inspection.missing_drivers.get(&csi.driver)?;
        let error = area
            .volume_name()
            .and_then(|volume| case.volume_error(volume));
        let summary = format!(
            "{area} cannot be released: its driver {} is not running on this node",
            csi.driver
        );
        let finding = Finding::new(Cause::CsiUnavailable, Gate::Volumes, summary, bring_back())
            .at(&path)
            .blames(Culprit::named(CulpritKind::CsiDriver, &csi.driver))
            .debounce(Debounce::Transient)
            .quotes(error.map(LoggedError::quote))
            .evidence([reason.clone()])
            .warning(Some(BY_HAND.to_owned()));
        Some(Finding {
            resource: Some(case.csi_resource(area.volume_name(), csi)),
            ..finding
        })
    });
    findings.collect()
}

pub const BY_HAND: &str =
    "unmounting it by hand skips the driver's clean-up, and can leave the disk attached";

pub fn bring_back() -> NextStep {
    NextStep::reads(
        "bring the driver's pod back to this node; its DaemonSet is among these",
        Command::new("kubectl get daemonsets -A"),
    )
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    #[test]
    fn the_driver_is_gone() {
        let why = Scenario::at(Gate::Volumes, 20)
            .csi_volume()
            .without_driver()
            .why();
        assert_snapshot!(
            why.is_stuck(Cause::CsiUnavailable)
                .blames(CulpritKind::CsiDriver, DRIVER)
        );
    }

    #[test]
    fn a_driver_that_runs_gets_its_time() {
        Scenario::at(Gate::Volumes, 20)
            .csi_volume()
            .why()
            .is_waiting(Cause::Unknown);
    }

    #[test]
    fn it_is_not_blamed_while_the_containers_run() {
        let why = Scenario::at(Gate::Containers, 10)
            .csi_volume()
            .without_driver()
            .why();
        why.finds(&[
            (Cause::GracePeriod, Effect::Delays),
            (Cause::CsiUnavailable, Effect::BlocksNext),
        ]);
    }
}
