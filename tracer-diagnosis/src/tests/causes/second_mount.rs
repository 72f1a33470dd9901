use tracer_core::node::mount::PeerGroup;

use crate::tests::*;

const SECOND: &str = "/mnt/kubelet";

fn second_path() -> NodePath {
    empty_dir()
        .rebased(&NodePath::new("/var/lib/kubelet"), &NodePath::new(SECOND))
        .unwrap()
}

/// kubelet's root is bound recursively at a second path.
fn bound(group: Option<PeerGroup>) -> Scenario {
    let node = Scenario::at(Gate::Volumes, 20).mount(&NodePath::new(SECOND), "ext4", "/dev/vda1");
    let node =
        node.change_mount(|it| (it.root, it.group) = (NodePath::new("/var/lib/kubelet"), group));
    node.mount(&second_path(), "tmpfs", "tmpfs")
}

#[test]
fn a_private_bind_keeps_its_copy() {
    let why = bound(None).unmount(&empty_dir()).why();
    assert_snapshot!(
        why.is_stuck(Cause::SecondMount)
            .blames(CulpritKind::Mount, second_path())
    );
}

#[test]
fn a_shared_binds_copy_goes_with_the_original() {
    bound(Some(PeerGroup(NODE_DISK.0)))
        .why()
        .is_waiting(Cause::Unknown);
}
