use crate::tests::*;

fn with_hook(hook: Hook) -> Scenario {
    Scenario::at(Gate::Containers, 10).with(|it| it.object().containers[0].pre_stop = Some(hook))
}

#[test]
fn the_hook_still_runs() {
    let node =
        with_hook(Hook::Exec(vec![Name::new("drain")])).exec(Pid(310), WORKER, &["drain"], 10);
    assert_snapshot!(
        node.why()
            .is_waiting(Cause::PrestopHook)
            .blames(CulpritKind::Process, "drain")
    );
}

#[test]
fn a_sleep_counts_until_it_is_over() {
    with_hook(Hook::Sleep(seconds(20)))
        .why()
        .is_waiting(Cause::PrestopHook);
    with_hook(Hook::Sleep(seconds(3)))
        .why()
        .is_waiting(Cause::GracePeriod);
}
