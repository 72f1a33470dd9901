use crate::tests::*;

fn full(waited: u64) -> Scenario {
    Scenario::at(Gate::Sandbox, waited).with(|it| it.survey.disks[0].free_bytes = Some(0))
}

#[test]
fn the_disk_is_read_only() {
    let why = Scenario::at(Gate::Tasks, 20)
        .with(|it| it.survey.disks[0].is_read_only = true)
        .why();
    assert_snapshot!(
        why.is_stuck(Cause::NodeDisk)
            .blames(CulpritKind::Filesystem, "/")
    );
}

#[test]
fn a_full_disk_is_a_cause_only_where_something_fails() {
    full(2).why().is_waiting(Cause::Unknown);
    let node = full(20).logs(
        Operation::StopSandbox,
        FailureKind::NoSpace,
        "no space left on device",
    );
    assert_snapshot!(
        node.why()
            .is_stuck(Cause::NodeDisk)
            .blames(CulpritKind::Filesystem, "/")
    );
}

#[test]
fn a_rootfs_umount_waits_for_write_back() {
    let [sandbox, rootfs] = ["pause", "app"].map(|name| NodePath::new("/run/tasks").join(name));
    let mut node = Scenario::at(Gate::Tasks, 40)
        .mount(&NodePath::new("/run"), "tmpfs", "tmpfs")
        .mount(&sandbox, "overlay", "overlay")
        .change_mount(|it| it.upper_dir = Some(NodePath::new("/var/lib/containerd/7/fs")));
    for (index, path) in [sandbox, rootfs.clone()].into_iter().enumerate() {
        let paths = vec![(ContainerPath::Rootfs, path)];
        let container = Container {
            paths,
            ..node.listed()[index].container.clone()
        };
        node.survey.containers.push(container);
    }
    let why = node.waits(RUNTIME, &rootfs, KernelWait::Writeback).why();
    assert_snapshot!(
        why.is_waiting(Cause::NodeDisk)
            .blames(CulpritKind::Filesystem, "/")
    );
}
