use crate::tests::*;

#[test]
fn kubelet_never_tries_to_unmount_it() {
    let why = Scenario::at(Gate::Volumes, 200).why();
    assert_snapshot!(
        why.is_stuck(Cause::NotAttempted)
            .blames(CulpritKind::Mount, empty_dir())
    );
}

#[test]
fn its_longest_back_off_has_to_pass_first() {
    Scenario::at(Gate::Volumes, 100)
        .why()
        .is_waiting(Cause::Unknown);
}

#[test]
fn without_a_log_or_a_trace_nobody_knows() {
    Scenario::at(Gate::Volumes, 200)
        .without_logs()
        .why()
        .is_stuck(Cause::Unknown);
}
