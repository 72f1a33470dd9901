use crate::tests::*;

fn dying(wait: KernelWait, waited: u64) -> Scenario {
    Scenario::at(Gate::Containers, waited).survives_kill(WORKER, wait, None)
}

#[test]
fn a_process_waits_for_a_file_server() {
    let node = Scenario::at(Gate::Containers, 60).mount(
        &NodePath::new("/mnt/nfs"),
        "nfs4",
        "10.0.0.9:/export",
    );
    let why = node
        .survives_kill(
            WORKER,
            KernelWait::NetworkServer,
            Some(&NodePath::new("/mnt/nfs")),
        )
        .why();
    assert_snapshot!(
        why.is_stuck(Cause::Unkillable)
            .blames(CulpritKind::FileServer, "10.0.0.9:/export")
    );
}

#[test]
fn an_exit_may_sleep_for_a_moment() {
    dying(KernelWait::Lock, 32)
        .why()
        .is_waiting(Cause::Unkillable);
    dying(KernelWait::Lock, 60)
        .why()
        .is_stuck(Cause::Unkillable);
}

#[test]
fn a_zombie_leads_to_its_parent() {
    let node = dying(KernelWait::Reaping, 60)
        .process(Pid(800), "nsenter")
        .process(Pid(801), "sh");
    let node = node.change_process(Pid(801), |it| {
        (it.parent, it.state) = (Pid(800), RunState::Zombie)
    });
    let why = node
        .with(|it| _ = it.inspection.unreaped.insert(WORKER, vec![Pid(801)]))
        .why();
    assert_snapshot!(
        why.is_stuck(Cause::Unkillable)
            .blames(CulpritKind::Process, "nsenter")
    );
}

#[test]
fn the_pods_cgroup_is_frozen() {
    let mut node =
        Scenario::at(Gate::Containers, 60).change_process(WORKER, |it| it.is_dying = true);
    let cgroup = node.survey.cgroups[&uid()].paths[0].clone();
    node.inspection.freezes.push(Freeze {
        control: cgroup.join("freezer.state"),
        is_v1: true,
        processes: Vec::new(),
    });
    node.why()
        .is_stuck(Cause::Unkillable)
        .blames(CulpritKind::Cgroup, cgroup);
}

fn denied(node: Scenario, comm: &str) -> Answer {
    let mut node = node.process(Pid(800), comm);
    let sender = node.actor(Pid(800));
    node.events.push(Observation::KillDenied {
        at: ago(1),
        target: WORKER,
        sender,
    });
    node.why()
}

#[test]
fn the_runtime_is_denied_the_signal() {
    denied(Scenario::at(Gate::Containers, 40), "runc").is_stuck(Cause::Unkillable);
}

#[test]
fn somebody_elses_refused_kill_is_no_fault() {
    denied(Scenario::running().without_api(), "bash").finds(&[]);
    denied(Scenario::at(Gate::Containers, 10), "bash").is_waiting(Cause::GracePeriod);
}
