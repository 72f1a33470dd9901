use crate::tests::*;

const GATES: [Gate; 3] = [Gate::Sandbox, Gate::Cgroup, Gate::ApiServer];

#[test]
fn silence_is_only_a_wait_until_the_pod_is_overdue() {
    for gate in GATES {
        Scenario::at(gate, 100).why().is_waiting(Cause::Unknown);
        let why = Scenario::at(gate, 200)
            .why()
            .is_stuck(Cause::Unknown)
            .advises(Risk::Reads, "journalctl");
        assert_eq!(
            (why.first().gate, &why.first().culprit),
            (Some(gate), &None)
        );
    }
}

#[test]
fn it_says_what_was_ruled_out() {
    assert_snapshot!(
        Scenario::at(Gate::Volumes, 200)
            .csi_volume()
            .why()
            .is_stuck(Cause::Unknown)
    );
}

#[test]
fn a_wait_says_when_it_will_count_as_stuck() {
    assert_snapshot!(
        Scenario::at(Gate::Volumes, 20)
            .why()
            .is_waiting(Cause::Unknown)
    );
}

#[test]
fn kubelets_restart_begins_the_wait_anew() {
    let node = Scenario::at(Gate::Cgroup, 200).change_process(KUBELET, |it| it.started = ago(20));
    node.why().is_waiting(Cause::Unknown);
}

#[test]
fn a_live_pod_between_two_sandboxes_is_not_torn_down() {
    let node = Scenario::at(Gate::Claims, 600).with(|it| {
        it.object().deletion = None;
        it.logs.deletions_heard.clear();
    });
    node.clone().why().finds(&[]);
    node.without_api().why().finds(&[]);
}
