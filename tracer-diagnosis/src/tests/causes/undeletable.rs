use crate::tests::*;

fn locked(path: NodePath) -> Scenario {
    let file = LockedFile {
        path,
        lock: FileLock::Immutable,
    };
    Scenario::at(Gate::Volumes, 20)
        .unmount(&empty_dir())
        .with(|it| it.inspection.locked_files.push(file))
}

#[test]
fn a_file_is_immutable() {
    let file = empty_dir().join("audit.log");
    assert_snapshot!(
        locked(file.clone())
            .why()
            .is_stuck(Cause::Undeletable)
            .blames(CulpritKind::File, file)
    );
}

#[test]
fn one_outside_the_volumes_only_leaks() {
    let why = locked(pod_path("etc-hosts")).why();
    why.finds(&[
        (Cause::Unknown, Effect::Delays),
        (Cause::Undeletable, Effect::Leaks),
    ]);
}

#[test]
fn files_under_a_csi_mount_point_are_kept() {
    let node = Scenario::at(Gate::Volumes, 20).csi_volume();
    let node = node.with(|it| {
        _ = it
            .inspection
            .listings
            .insert(csi_mount(), vec![Name::new("db")])
    });
    node.why().is_waiting(Cause::Unknown);
    node.unmount(&csi_mount())
        .why()
        .is_stuck(Cause::Undeletable)
        .advises(Risk::Reversible, "mv -T");
}
