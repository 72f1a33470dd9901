use crate::tests::*;

const HOLDER: Pid = Pid(812);

fn held(gate: Gate) -> Scenario {
    Scenario::at(gate, 20)
        .process(HOLDER, "backup")
        .holds(HOLDER, &empty_dir().join("app.log"))
}

#[test]
fn a_process_holds_a_volume() {
    let why = held(Gate::Volumes).why();
    assert_snapshot!(
        why.is_stuck(Cause::Held)
            .blames(CulpritKind::Process, "backup")
    );
}

#[test]
fn a_traced_failure_is_the_evidence() {
    let why = held(Gate::Volumes)
        .fails(Op::Umount, &empty_dir(), Errno::BUSY, 2)
        .why();
    assert_eq!(why.is_stuck(Cause::Held).first().basis, Basis::Observed);
}

#[test]
fn the_pods_own_process_is_no_holder() {
    Scenario::at(Gate::Containers, 5)
        .holds(WORKER, &empty_dir())
        .why()
        .is_waiting(Cause::GracePeriod);
}

#[test]
fn a_holder_is_not_blamed_while_the_containers_run() {
    let findings = [
        (Cause::GracePeriod, Effect::Delays),
        (Cause::Held, Effect::BlocksNext),
    ];
    assert_snapshot!(held(Gate::Containers).why().finds(&findings));
}

#[test]
fn a_holder_is_found_among_any_number_of_mounts() {
    let secret = |index| pod_path(&format!("volumes/kubernetes.io~secret/s{index}"));
    let node = (0..600).fold(Scenario::at(Gate::Volumes, 20), |node, index| {
        node.mount(&secret(index), "tmpfs", "tmpfs")
    });
    node.process(HOLDER, "backup")
        .holds(HOLDER, &secret(599))
        .why()
        .is_stuck(Cause::Held);
}
