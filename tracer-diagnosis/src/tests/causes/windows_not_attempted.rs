use crate::tests::*;

#[test]
fn the_container_is_gone_and_kubelet_never_removes_the_volumes() {
    let why = Scenario::windows_at(Gate::Volumes, 600).why();
    let why = why.is_stuck(Cause::NotAttempted);
    why.blames(CulpritKind::Kubelet, "kubelet")
        .advises(Risk::Destroys, "Restart-Service");
}

#[test]
fn its_longest_back_off_has_to_pass_first() {
    let why = Scenario::windows_at(Gate::Volumes, 100).why();
    why.is_waiting(Cause::Unknown);
}

#[test]
fn without_its_log_nobody_knows() {
    let why = Scenario::windows_at(Gate::Volumes, 600)
        .without_logs()
        .why();
    why.is_stuck(Cause::Unknown);
}

#[test]
fn an_attempt_that_has_no_result_yet_is_one() {
    let node = Scenario::windows_at(Gate::Volumes, 600);
    let why = node.pending(Operation::UnmountVolume, 590).why();
    why.is_stuck(Cause::Unknown);
}
