use crate::tests::*;

fn down(scenario: Scenario) -> Scenario {
    scenario.with(|it| {
        it.survey.kubelet = Kubelet::Down;
        it.survey.processes.remove(&KUBELET);
    })
}

#[test]
fn kubelet_is_down() {
    let why = down(Scenario::at(Gate::PodWorker, 60)).why();
    assert_snapshot!(
        why.is_stuck(Cause::KubeletStalled)
            .blames(CulpritKind::Kubelet, "kubelet")
    );
}

#[test]
fn a_restart_in_the_grace_period_is_no_fault() {
    down(Scenario::at(Gate::Containers, 10))
        .why()
        .is_waiting(Cause::KubeletStalled);
}

#[test]
fn kubelet_is_stopped() {
    let node =
        Scenario::at(Gate::Volumes, 20).change_process(KUBELET, |it| it.state = RunState::Stopped);
    node.why()
        .is_stuck(Cause::KubeletStalled)
        .advises(Risk::Reversible, "kill -CONT 100");
}

#[test]
fn kubelet_keeps_failing_on_a_volume_that_has_gone() {
    let node = Scenario::at(Gate::Volumes, 20).logs(
        Operation::UnmountVolume,
        FailureKind::NotFound,
        "no such file or directory",
    );
    let node = node
        .unmount(&empty_dir())
        .with(|it| it.directory().volumes.clear());
    node.why()
        .is_stuck(Cause::KubeletStalled)
        .advises(Risk::Reads, "journalctl");
    let node = node.advance(Gate::Volumes, 200);
    assert_snapshot!(node.why().is_stuck(Cause::KubeletStalled));
}

#[test]
fn it_is_not_restarted_while_it_alone_knows_of_a_staged_volume() {
    let node = Scenario::at(Gate::Volumes, 20).logs(
        Operation::UnmountVolume,
        FailureKind::NotFound,
        "no such file or directory",
    );
    let node = node
        .advance(Gate::Volumes, 200)
        .staged_volume()
        .unmount(&empty_dir())
        .with(|it| it.directory().volumes.clear());
    node.why()
        .is_stuck(Cause::KubeletStalled)
        .advises(Risk::Reads, "journalctl");
}
