use crate::tests::*;

fn traced(waited: u64, state: RunState) -> Scenario {
    let node = Scenario::at(Gate::Containers, waited).process(Pid(800), "gdb");
    node.change_process(WORKER, |it| (it.state, it.tracer) = (state, Some(Pid(800))))
}

#[test]
fn a_debugger_holds_a_container_at_its_exit() {
    let why = traced(60, RunState::Stopped).why();
    assert_snapshot!(
        why.is_stuck(Cause::Unkillable)
            .blames(CulpritKind::Process, "gdb")
    );
}

#[test]
fn the_runtime_does_not_hear_of_an_exit_before_the_debugger_does() {
    let node = traced(200, RunState::Zombie).with(|it| it.listed()[1].pid = Some(WORKER));
    node.why()
        .is_stuck(Cause::Unkillable)
        .blames(CulpritKind::Process, "gdb");
}

#[test]
fn sigkill_usually_ends_a_traced_process() {
    traced(10, RunState::Stopped)
        .why()
        .is_waiting(Cause::GracePeriod);
}
