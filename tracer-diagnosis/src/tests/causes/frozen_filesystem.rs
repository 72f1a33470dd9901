use crate::tests::*;

fn frozen(waited: u64) -> Scenario {
    let node = Scenario::at(Gate::Containers, waited).csi_volume();
    node.survives_kill(WORKER, KernelWait::FrozenFilesystem, Some(&csi_mount()))
}

#[test]
fn a_container_waits_for_a_frozen_volume() {
    let why = frozen(40).why();
    assert_snapshot!(
        why.is_stuck(Cause::FrozenFilesystem)
            .blames(CulpritKind::Filesystem, csi_mount())
    );
}

#[test]
fn a_snapshot_may_end_within_the_grace_period() {
    let node = frozen(5).with(|it| it.inspection.threads[0].is_dying = false);
    node.change_process(WORKER, |it| it.is_dying = false)
        .why()
        .is_waiting(Cause::FrozenFilesystem);
}
