use crate::tests::*;

fn with_stray(waited: u64) -> Scenario {
    let owner = tracer_core::node::cgroup::CgroupOwner {
        uid: uid(),
        container: None,
        is_monitor: false,
    };
    let node = Scenario::at(Gate::Cgroup, waited).process(Pid(700), "agent");
    node.change_process(Pid(700), |it| it.actor.cgroup = Some(owner))
}

#[test]
fn a_stray_process_stays_in_the_cgroup() {
    assert_snapshot!(
        with_stray(30)
            .why()
            .is_stuck(Cause::CgroupBusy)
            .blames(CulpritKind::Process, "agent")
    );
}

#[test]
fn kubelet_gets_time_to_kill_it() {
    with_stray(2).why().is_waiting(Cause::Unknown);
}
