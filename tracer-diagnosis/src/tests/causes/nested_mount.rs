use crate::tests::*;

#[test]
fn a_mount_sits_under_a_volume() {
    let point = empty_dir().join("cache");
    let why = Scenario::at(Gate::Volumes, 20)
        .mount(&point, "tmpfs", "tmpfs")
        .why();
    assert_snapshot!(
        why.is_stuck(Cause::NestedMount)
            .blames(CulpritKind::Mount, point)
    );
}

#[test]
fn kubelet_deletes_what_is_mounted_in_a_plain_directory() {
    let node = Scenario::at(Gate::Volumes, 20).unmount(&empty_dir());
    let why = node
        .mount(&empty_dir().join("data"), "ext4", "/dev/vdc")
        .why()
        .is_stuck(Cause::NestedMount);
    assert!(
        why.first()
            .warning
            .as_ref()
            .unwrap()
            .starts_with("DATA LOSS")
    );
}

#[test]
fn a_sub_path_is_kubelets_own_mount() {
    let node = Scenario::at(Gate::Volumes, 20).mount(
        &pod_path("volume-subpaths/data/app/0"),
        "tmpfs",
        "tmpfs",
    );
    node.why().is_waiting(Cause::Unknown);
}
