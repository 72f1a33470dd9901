//! A volume's CSI driver is gone, so nothing can unpublish the volume.

use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Finding, NextStep, Phase};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let findings = case.csi_volumes().filter_map(|(area, path, csi)| {
        let reason = case.node.inspection.missing_drivers.get(&csi.driver)?;
        let summary = format!("{area} cannot be released: its driver {} is not running on this node", csi.driver);
        let fix = NextStep::new("bring the driver's node pod back; its DaemonSet is among these", Command::new("kubectl get daemonsets -A"));
        let finding = Finding::new(Cause::CsiUnavailable, Phase::Volumes, summary, fix)
            .at(&path)
            .evidence([reason.clone()])
            .warning(Some("unmounting it by hand skips the driver's clean-up, and can leave the disk attached".to_owned()));
        Some(finding)
    });
    findings.collect()
}
