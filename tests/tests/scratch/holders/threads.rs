//! Holds that only one thread has. The pid to report is still the process's.

use podhold_tests::actor::{OldThread, Propagation};
use podhold_tests::{Actor, syscall};

use super::Scene;

pub(super) fn thread_with_its_own(resource: i32) -> Actor {
    let mut actor = Actor::start();
    actor.move_to_new_thread(OldThread::Sleeps);
    actor.must(syscall!(SYS_unshare, resource));
    actor
}

#[test]
fn own_descriptor_table() {
    let scene = Scene::new();
    let mut holder = thread_with_its_own(libc::CLONE_FILES);
    holder.open(&scene.file);
    scene.assert_blocked_by(holder, "fd");
}

#[test]
fn own_working_directory() {
    let scene = Scene::new();
    let mut holder = thread_with_its_own(libc::CLONE_FS);
    holder.chdir(&scene.volume);
    scene.assert_blocked_by(holder, "cwd");
}

#[test]
fn own_mount_namespace() {
    let scene = Scene::new();
    let mut holder = thread_with_its_own(libc::CLONE_FS);
    holder.copy_mount_namespace(Propagation::Slave);
    holder.open(&scene.file);
    scene.assert_blocked_by(holder, "fd");
}

#[test]
fn open_file_behind_a_zombie_leader() {
    let scene = Scene::new();
    let mut holder = Actor::start();
    holder.move_to_new_thread(OldThread::Exits);
    holder.open(&scene.file);
    scene.assert_blocked_by(holder, "fd");
}

#[test]
fn mapping_behind_a_zombie_leader() {
    let scene = Scene::new();
    let mut holder = Actor::start();
    holder.move_to_new_thread(OldThread::Exits);
    holder.map(&scene.file);
    scene.assert_blocked_by(holder, "mmap");
}
