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
