use crate::tests::*;

fn waiting(waited: u64) -> Scenario {
    let node = Scenario::at(Gate::Volumes, waited).unmount(&empty_dir());
    node.mount(&empty_dir(), "nfs4", "10.0.0.9:/export").waits(
        KUBELET,
        &empty_dir(),
        KernelWait::NetworkServer,
    )
}

#[test]
fn the_server_does_not_answer() {
    let why = waiting(40).why();
    assert_snapshot!(
        why.is_stuck(Cause::HungFilesystem)
            .blames(CulpritKind::FileServer, "10.0.0.9:/export")
    );
}

#[test]
fn a_busy_server_is_not_hung() {
    let node = waiting(40).with(|it| it.inspection.waiting_calls[0].is_server_answering = true);
    node.why().is_waiting(Cause::Unknown);
}

#[test]
fn one_request_can_take_a_few_seconds() {
    waiting(3).why().is_waiting(Cause::HungFilesystem);
}
