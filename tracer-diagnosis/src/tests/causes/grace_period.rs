use crate::tests::*;

#[test]
fn on_windows_the_workload_is_not_the_oldest_process() {
    for older in ["smss.exe", "CExecSvc.exe", "cmd.exe"] {
        let mut node = Scenario::windows_at(Gate::Containers, 10);
        let mut process = node.survey.processes[&WORKER].clone();
        (process.actor.pid, process.actor.comm) = (Pid(9001), Name::new(older));
        process.started = ago(100_000);
        node.survey.processes.insert(Pid(9001), process);
        let why = node.why();
        let culprit = why.is_waiting(Cause::GracePeriod).first().culprit.clone();
        assert_eq!(culprit.unwrap().pid, Some(WORKER), "{older}");
    }
}

#[test]
fn a_container_uses_its_grace_period() {
    let why = Scenario::at(Gate::Containers, 10).why();
    assert_snapshot!(
        why.is_waiting(Cause::GracePeriod)
            .blames(CulpritKind::Container, "app")
    );
}

#[test]
fn a_sidecar_waits_for_the_main_container() {
    let node = Scenario::at(Gate::Containers, 10).container(
        &"0c".repeat(32),
        Some("proxy"),
        Pid(250),
        "envoy",
    );
    let why = node
        .with(|it| it.object().containers[1].is_sidecar = true)
        .why();
    assert_snapshot!(
        why.is_waiting(Cause::GracePeriod)
            .blames(CulpritKind::Container, "app")
    );
}

#[test]
fn it_begins_anew_when_kubelet_restarts() {
    let node =
        Scenario::at(Gate::Containers, 200).change_process(KUBELET, |it| it.started = ago(10));
    node.why().is_waiting(Cause::GracePeriod);
}

#[test]
fn a_running_pod_has_none() {
    assert_snapshot!(Scenario::running().why().finds(&[]));
}
