//! Where BPF cannot load, podhold reads `/proc`, and says what that cannot show.

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, Json};
use serde_json::json;

use super::threads::thread_with_its_own;
use super::{Scene, holder_of};
use crate::stage::{Confinement, LoopDevice, mounts};

fn without_bpf() -> Scene {
    let mut scene = Scene::new();
    scene.node.podhold.confinement = Confinement::WithoutBpf;
    scene
}

#[test]
fn finds_what_proc_shows() {
    let scene = without_bpf();
    let [mut cwd, mut root, mut mapper] = [(); 3].map(|()| Actor::start());
    let mut thread = thread_with_its_own(libc::CLONE_FILES);
    cwd.chdir(&scene.volume);
    root.chroot(&scene.volume);
    mapper.map(&scene.file);
    thread.open(&scene.file);
    let staged = [
        (holder_of(&scene.file), "fd"),
        (scene.holder_in_a_copy(Propagation::Slave), "fd"),
        (thread, "fd"),
        (cwd, "cwd"),
        (root, "root"),
        (mapper, "mmap"),
    ];
    let holders = scene.holders();
    for (holder, kind) in staged {
        holders.only(json!({"pid": holder.pid(), "kind": kind, "blocking": true}));
        mounts::assert_busy(&scene.volume);
    }
    scene.assert_free();
}

#[test]
fn finds_a_loop_device() {
    let scene = without_bpf();
    let device = LoopDevice::attach(&scene.file);
    scene.assert_blocked(json!({"kind": "loop"}), || drop(device));
}

#[test]
fn blames_no_harmless_holder() {
    let scene = without_bpf();
    let other = mounts::bind(&scene.volume, scene.node.outside("other"));
    let mut with_child = scene.holder_in_a_copy(Propagation::Slave);
    with_child.mount_tmpfs(&scene.volume.join("sub"));
    let _private = scene.holder_in_a_copy(Propagation::Private);
    let mut through_bind = holder_of(&other);
    through_bind.map(&other.join("data"));
    let _device = LoopDevice::attach(&other.join("data"));
    scene.assert_free();
}

#[test]
fn says_what_it_cannot_see() {
    let scene = without_bpf();
    let _unseen = scene.send_descriptor_to_a_listener();
    mounts::assert_busy(&scene.volume);
    let gaps = scene.node.podhold.why(&scene.pod)["gaps"].to_string();
    assert!(
        gaps.contains("/proc") && gaps.contains("in flight"),
        "{gaps}"
    );
    scene
        .node
        .podhold
        .text(&["why", &scene.pod.uid])
        .says("in flight");
}
