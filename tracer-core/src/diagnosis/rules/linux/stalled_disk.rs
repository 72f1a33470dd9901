//! A disk under kubelet or the runtime does not answer podhold's own reads.
//!
//! No pod can be judged then, so this is a finding of the node, and is in no list of rules.

use crate::model::{
    Basis, Cause, Command, Culprit, CulpritKind, Debounce, Finding, Gate, NextStep,
};
use crate::node::observation::Stall;
use crate::node::state::NodeState;

pub fn judge(node: &NodeState, stall: &Stall) -> Option<Finding> {
    let mount = stall.mount.as_ref()?;
    let summary = format!(
        "the node's file system at {} does not answer, so no pod on it can be torn down",
        mount.point
    );
    let next = NextStep::reads(
        format!(
            "see what the kernel says of {}, and repair the path to it",
            mount.source
        ),
        Command::new("dmesg --level=warn,err,crit,alert"),
    );
    let place = stall
        .waits_in
        .as_ref()
        .map(|function| format!("it waits in {function}"));
    let mut finding = Finding::new(Cause::NodeDisk, Gate::Volumes, summary, next)
        .at(&mount.point)
        .about("stalled")
        .blames(Culprit::at(CulpritKind::Filesystem, &mount.point))
        .basis(Basis::Observed)
        .debounce(Debounce::None)
        .evidence([stall.to_string()])
        .evidence(place)
        .warning(Some(
            "do not restart kubelet or the runtime: they would not start again on this disk"
                .to_owned(),
        ));
    if let Some(step) = &mut finding.step {
        step.node = Some(node.name.clone());
    }
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::Mode;
    use crate::tests::*;

    #[test]
    fn a_disk_is_blamed_only_for_a_read_that_has_slept_on_it() {
        for is_known in [true, false] {
            let mut node = Scenario::running();
            let stall = Stall {
                path: Some(pod_path("volumes")),
                mount: is_known.then(|| node.mounts[0].clone()),
                waits_in: None,
                seconds: 2,
            };
            (node.survey.gaps, node.survey.stall) = (vec![stall.gap()], Some(stall));
            let mut engine = node.start(Mode::Once, ago(10));
            let report = engine.verdicts();
            assert!(report.is_inconclusive());
            assert_eq!(report.is_blocked(), is_known);

            Scenario::running().scan(&mut engine, ago(0));
            assert!(!engine.verdicts().is_blocked());
        }
    }
}
