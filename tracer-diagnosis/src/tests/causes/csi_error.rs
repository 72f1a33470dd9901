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
        .since_the_last_error()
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
