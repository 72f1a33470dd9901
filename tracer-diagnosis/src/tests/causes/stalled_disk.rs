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
