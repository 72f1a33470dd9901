use tracer_core::node::mount::{Mount, MountId, NamespaceId};

use crate::tests::*;

const OTHER: NamespaceId = NamespaceId(2);

/// Another namespace has a copy of each mount, as a slave of the node's or not.
fn copied(is_slave: bool) -> Scenario {
    let mut node = Scenario::at(Gate::Volumes, 5)
        .csi_volume()
        .process(Pid(812), "exporter");
    let copy = |mount: Mount| Mount {
        id: MountId(mount.id.0 + 100),
        parent: MountId(mount.parent.0 + 100),
        namespace: OTHER,
        group: None,
        masters: Vec::from_iter(mount.group.filter(|_| is_slave)),
        ..mount
    };
    node.mounts
        .extend(node.mounts.clone().into_iter().map(copy));
    node.change_process(Pid(812), |it| it.namespace = Some(OTHER))
}

#[test]
fn a_private_copy_keeps_the_device_in_use() {
    assert_snapshot!(copied(false).why().finds(&[
        (Cause::Unknown, Effect::Delays),
        (Cause::LeakedMount, Effect::Leaks)
    ]));
}

#[test]
fn a_copy_that_the_umount_reaches_is_no_leak() {
    copied(true).why().is_waiting(Cause::Unknown);
}
