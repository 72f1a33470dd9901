//! What looks like a holder and blocks nothing. A wrong name gets an innocent process killed.

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, Json, syscall};
use serde_json::json;

use super::{Scene, assert_nobody_blamed, holder_of};
use crate::stage::{BlockVolume, LoopDevice, Node, PodCgroup, make_file, mounts};

impl Scene {
    #[track_caller]
    fn assert_listed_as_harmless(&self, holder: &Actor) {
        let listed = json!([{"pid": holder.pid(), "blocking": false}]);
        self.holders().assert_matches(listed);
        self.assert_free();
    }
}

#[test]
fn file_opened_through_another_bind() {
    let scene = Scene::new();
    let other = mounts::bind(&scene.volume, scene.node.outside("other"));
    scene.assert_listed_as_harmless(&holder_of(&other.join("data")));
}

#[test]
fn file_opened_through_a_private_copy() {
    let scene = Scene::new();
    scene.assert_listed_as_harmless(&scene.holder_in_a_copy(Propagation::Private));
}

#[test]
fn file_opened_through_a_slave_that_has_a_child_mount() {
    let scene = Scene::new();
    let mut holder = scene.holder_in_a_copy(Propagation::Slave);
    holder.mount_tmpfs(&scene.volume.join("sub"));
    scene.assert_listed_as_harmless(&holder);
}

#[test]
fn inotify_watch() {
    let scene = Scene::new();
    let mut watcher = Actor::start();
    watcher.watch_with_inotify(&scene.volume);
    scene.assert_free();
}

#[test]
fn idle_slave() {
    let scene = Scene::new();
    let mut bystander = Actor::start();
    bystander.copy_mount_namespace(Propagation::Slave);
    scene.assert_free();
}

#[test]
fn holder_of_the_mount_that_covers_a_slave() {
    let scene = Scene::new();
    let mut holder = Actor::start();
    holder.copy_mount_namespace(Propagation::Slave);
    holder.mount_tmpfs(&scene.volume);
    holder.open(&scene.volume);
    scene.assert_free();
}

#[test]
fn file_opened_in_a_namespace_that_has_since_gone() {
    let scene = Scene::new();
    let mut holder = Actor::start();
    let home = holder.open("/proc/self/ns/mnt");
    holder.copy_mount_namespace(Propagation::Slave);
    holder.open(&scene.file);
    holder.must(syscall!(SYS_setns, home, libc::CLONE_NEWNS));
    scene.assert_free();
}

#[test]
fn file_that_the_volume_covers() {
    let mut holder = None;
    let scene = Scene::with_volume(|_, pod| {
        holder = Some(holder_of(&pod.disk_volume("cache").join("data")));
        pod.memory_volume("cache")
    });
    scene.assert_free();
}

#[test]
fn holder_of_another_pods_volume() {
    let scene = Scene::new();
    let _holder = holder_of(&scene.node.pod("web-1").memory_volume("cache"));
    scene.assert_free();
}

#[test]
fn user_of_the_disk_that_a_local_volume_is_bound_from() {
    let scene = Scene::with_volume(|node, pod| pod.local_volume("pv", &node.outside("disk")));
    let _user = holder_of(&scene.node.scratch.join("disk/data"));
    scene.assert_free();
}

#[test]
fn loop_device_opened_through_another_bind() {
    let scene = Scene::new();
    let other = mounts::bind(&scene.volume, scene.node.outside("other"));
    let _device = LoopDevice::attach(&other.join("data"));
    scene.assert_free();
}

#[test]
fn loop_device_opened_through_a_private_copy() {
    let scene = Scene::new();
    let mut owner = Actor::start();
    owner.copy_mount_namespace(Propagation::Private);
    let through_the_copy = format!("/proc/{}/root{}", owner.pid(), scene.file.display());
    let _device = LoopDevice::attach(through_the_copy.as_ref());
    scene.assert_free();
}

#[test]
fn open_file_in_a_volume_that_is_no_mount() {
    let scene = Scene::with_volume(|_, pod| pod.disk_volume("scratch"));
    let _holder = holder_of(&scene.file);
    let holders = scene.holders();
    std::fs::remove_dir_all(&scene.volume).unwrap();
    assert_nobody_blamed(&holders);
}

/// They do hold the mount, but teardown ends them before it unmounts anything.
#[test]
fn the_pods_own_processes() {
    let scene = Scene::new();
    let cgroup = PodCgroup::new(&scene.pod);
    let mut container = cgroup.start_container();
    container.process.open(&scene.file);
    assert_nobody_blamed(&scene.holders());
    drop(container);
    scene.assert_free();
}

#[test]
fn the_pods_sub_path_mounts() {
    let scene = Scene::new();
    scene.pod.sub_path(&scene.volume);
    scene.assert_free();
}

#[test]
fn the_loop_device_with_which_kubelet_locks_a_block_volume() {
    let node = Node::new();
    let pod = node.pod("db-0");
    let volume = BlockVolume::new(&node, &pod);
    let holders = node.podhold.holders(&pod);
    let mapped = volume.mapped.clone();
    // kubelet detaches it before it unmounts.
    drop(volume);
    mounts::unmount_once_released(&mapped);
    assert_nobody_blamed(&holders);
}

#[test]
fn reader_of_the_pods_log() {
    let scene = Scene::new();
    let log = make_file(scene.pod.log_file(), "a line\n");
    scene.assert_listed_as_harmless(&holder_of(&log));
}
