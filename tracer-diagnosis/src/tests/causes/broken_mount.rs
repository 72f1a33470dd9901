use crate::tests::*;

fn fuse(state: FuseState) -> Scenario {
    let node = Scenario::at(Gate::Volumes, 20).unmount(&empty_dir()).mount(
        &empty_dir(),
        "fuse.s3fs",
        "bucket",
    );
    let device = node.mount_at(&empty_dir()).device;
    node.with(|it| _ = it.inspection.fuse.insert(device, state))
}

#[test]
fn the_fuse_server_has_died() {
    let why = fuse(FuseState::Aborted).why();
    assert_snapshot!(
        why.is_stuck(Cause::BrokenMount)
            .blames(CulpritKind::FileServer, "bucket")
    );
}

#[test]
fn a_dead_mount_under_a_volume_is_one_finding() {
    let node = fuse(FuseState::Aborted).change_mount(|it| it.point = empty_dir().join("bucket"));
    node.why()
        .is_stuck(Cause::BrokenMount)
        .advises(Risk::Destroys, "umount -c");
}

#[test]
fn a_server_that_runs_is_no_fault() {
    fuse(FuseState::Connected { waiting: 0 })
        .why()
        .is_waiting(Cause::Unknown);
}
