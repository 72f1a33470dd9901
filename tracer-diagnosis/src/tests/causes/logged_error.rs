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
        .since_the_last_error()
        .why()
        .is_waiting(Cause::Unknown);
}

#[test]
fn an_error_from_before_kubelets_restart_is_none() {
    let node = failing().change_error(|it| it.last = Some(wall_ago(12)));
    node.change_process(KUBELET, |it| it.started = ago(8))
        .since_the_last_error()
        .why()
        .is_waiting(Cause::Unknown);
}
