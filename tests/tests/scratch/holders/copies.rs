//! Holds through a copy of the mount that the umount propagates to.

use podhold_tests::Actor;
use podhold_tests::actor::Propagation;
use podhold_tests::syscall;

use super::Scene;
use crate::stage::mounts;

impl Scene {
    /// A process with the file open in a copy of the node's mount namespace.
    pub(super) fn holder_in_a_copy(&self, propagation: Propagation) -> Actor {
        let mut holder = Actor::start();
        holder.copy_mount_namespace(propagation);
        holder.open(&self.file);
        holder
    }
}

#[test]
fn slave() {
    let scene = Scene::new();
    scene.assert_blocked_by(scene.holder_in_a_copy(Propagation::Slave), "fd");
}

#[test]
fn peer() {
    let scene = Scene::new();
    scene.assert_blocked_by(scene.holder_in_a_copy(Propagation::Peer), "fd");
}

#[test]
fn slave_of_a_slave() {
    let scene = Scene::new();
    let mut between = Actor::start();
    between.copy_mount_namespace(Propagation::SharedSlave);
    let mut holder = Actor::start();
    holder.join_mount_namespace(&between);
    holder.copy_mount_namespace(Propagation::Slave);
    holder.open(&scene.file);
    scene.assert_blocked_by(holder, "fd");
}

/// It is the parent mount's propagation that carries an umount, not the mount's own.
#[test]
fn private_copy_on_a_slave_parent() {
    let scene = Scene::new();
    let mut holder = scene.holder_in_a_copy(Propagation::Slave);
    holder.set_propagation(&scene.volume, Propagation::Private);
    scene.assert_blocked_by(holder, "fd");
}

/// A child mount normally exempts a copy, but not one that covers it exactly.
#[test]
fn slave_with_one_mount_on_top_of_its_root() {
    let scene = Scene::new();
    let mut holder = scene.holder_in_a_copy(Propagation::Slave);
    holder.mount_tmpfs(&scene.volume);
    scene.assert_blocked_by(holder, "fd");
}

/// As a log shipper with a `HostToContainer` hostPath has it.
#[test]
fn slave_at_another_path() {
    let scene = Scene::new();
    let alias = scene.node.outside("host-kubelet");
    let mut holder = Actor::start();
    holder.copy_mount_namespace(Propagation::Slave);
    holder.bind(&scene.node.root, &alias);
    holder.open(alias.join(scene.file.strip_prefix(&scene.node.root).unwrap()));
    scene.assert_blocked_by(holder, "fd");
}

#[test]
fn second_mount_of_the_kubelet_root() {
    let scene = Scene::new();
    let alias = mounts::bind(&scene.node.root, scene.node.outside("stateful"));
    let file = alias.join(scene.file.strip_prefix(&scene.node.root).unwrap());
    scene.assert_blocked_by(super::holder_of(&file), "fd");
}

/// The holder's `mountinfo` then shows none of the mounts in question.
#[test]
fn holder_that_has_changed_its_root() {
    let scene = Scene::new();
    let mut holder = scene.holder_in_a_copy(Propagation::Slave);
    holder.chroot(&scene.node.outside("jail"));
    scene.assert_blocked_by(holder, "fd");
}

#[test]
fn namespace_that_no_process_is_in() {
    let scene = Scene::new();
    let mut holder = Actor::start();
    let home = holder.open("/proc/self/ns/mnt");
    holder.copy_mount_namespace(Propagation::Slave);
    holder.open(&scene.file);
    // This descriptor alone keeps the copy alive.
    holder.open("/proc/self/ns/mnt");
    holder.must(syscall!(SYS_setns, home, libc::CLONE_NEWNS));
    scene.assert_blocked_by(holder, "fd");
}
