use crate::tests::*;

fn cut_off(scenario: Scenario) -> Scenario {
    scenario.logs(
        Operation::ReachApiServer,
        FailureKind::Unreachable,
        "connection refused",
    )
}

fn lease(age: u64) -> Option<NodeLease> {
    Some(NodeLease {
        renewed: wall_ago(age),
        read: wall_ago(0),
        duration: seconds(40),
    })
}

#[test]
fn kubelet_has_not_heard_of_the_deletion() {
    let why = cut_off(Scenario::at(Gate::PodWorker, 50)).why();
    assert_snapshot!(
        why.is_stuck(Cause::ApiUnreachable)
            .blames(CulpritKind::ApiServer, "the API server")
    );
}

#[test]
fn a_stale_lease_shows_it_without_the_log() {
    let node = Scenario::at(Gate::PodWorker, 50).without_logs();
    node.with(|it| it.cluster.lease = lease(60))
        .why()
        .is_stuck(Cause::ApiUnreachable);
}

#[test]
fn kubelet_cannot_report_that_it_has_finished() {
    let why = cut_off(Scenario::at(Gate::ApiServer, 20))
        .why()
        .is_stuck(Cause::ApiUnreachable);
    assert_eq!(why.first().gate, Some(Gate::ApiServer));
}

#[test]
fn an_outage_is_over_once_the_lease_is_renewed() {
    let node = cut_off(Scenario::at(Gate::PodWorker, 20)).with(|it| it.cluster.lease = lease(1));
    node.why().is_waiting(Cause::GracePeriod);
}

#[test]
fn where_podhold_is_cut_off_too_no_pod_is_blamed() {
    let why = cut_off(Scenario::running().without_api()).why();
    assert!(
        why.finds(&[(Cause::ApiUnreachable, Effect::BlocksNext)])
            .0
            .pods
            .is_empty()
    );
}
