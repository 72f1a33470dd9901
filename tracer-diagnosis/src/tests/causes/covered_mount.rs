use crate::tests::*;

fn covered(point: &NodePath) -> Scenario {
    Scenario::at(Gate::Volumes, 20).mount(point, "tmpfs", "cover")
}

#[test]
fn a_mount_hides_the_volume() {
    let cover = pod_path("volumes");
    let why = covered(&cover).why();
    assert_snapshot!(
        why.is_stuck(Cause::CoveredMount)
            .blames(CulpritKind::Mount, cover)
    );
}

#[test]
fn it_explains_the_failures_on_every_volume_under_it() {
    let token = pod_path("volumes/kubernetes.io~projected/token");
    let node = Scenario::at(Gate::Volumes, 20).mount(&token, "tmpfs", "tmpfs");
    let node =
        node.mount(&pod_path(""), "ext4", "/dev/vda1")
            .fails(Op::Unlink, &token, Errno::BUSY, 3);
    let node = node.logs(
        Operation::UnmountVolume,
        FailureKind::Busy,
        "device or resource busy",
    );
    node.why().is_stuck(Cause::CoveredMount);
    node.change_error(|it| it.subject.volume = Some(Name::new("token")))
        .why()
        .is_stuck(Cause::CoveredMount);
}

#[test]
fn one_over_every_pod_is_not_unmounted_on_a_guess() {
    let why = covered(&NodePath::new("/var/lib/kubelet")).why();
    why.is_stuck(Cause::CoveredMount)
        .advises(Risk::Reads, "findmnt");
}

#[test]
fn a_mount_elsewhere_hides_nothing() {
    covered(&NodePath::new("/var/lib/other"))
        .why()
        .is_waiting(Cause::Unknown);
}
