//! Any process can choose its name and its files' names, and podhold prints them to root's terminal.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use podhold_tests::{Actor, Json};
use serde_json::json;

use super::{Scene, holder_of};
use crate::stage::{
    Confinement, assert_safe_for_a_terminal, make_dir_beyond_path_max, make_file, mounts,
};

#[test]
fn bytes_that_are_not_utf8_are_escaped() {
    let scene = Scene::new();
    let mut holder = Actor::named(OsStr::from_bytes(b"caf\xe9"));
    holder.open(make_file(
        scene.volume.join(OsStr::from_bytes(b"app\xff\xfe.log")),
        "",
    ));
    let path = scene.volume.join(r"app\xff\xfe.log");
    let expected = json!({"pid": holder.pid(), "comm": r"caf\xe9", "path": path});
    scene.assert_blocked(expected, || drop(holder));
}

/// `mountinfo` escapes some of these characters, and passes on the others raw.
#[test]
fn mount_point_with_spaces_and_worse() {
    let scene = Scene::new();
    let nested = mounts::tmpfs(scene.volume.join(OsStr::from_bytes(b"a b - \xff")));
    let expected = json!({"kind": "mount", "path": scene.volume.join(r"a b - \xff")});
    scene.assert_blocked(expected, || mounts::unmount(&nested).unwrap());
}

#[test]
fn path_beyond_path_max() {
    check_path_beyond_path_max(Confinement::None);
}

#[test]
fn path_beyond_path_max_without_bpf() {
    check_path_beyond_path_max(Confinement::WithoutBpf);
}

fn check_path_beyond_path_max(confinement: Confinement) {
    let mut scene = Scene::new();
    scene.node.podhold.confinement = confinement;
    let mut holder = Actor::start();
    let fd = make_dir_beyond_path_max(&mut holder, &scene.volume);
    let listed = scene.holders().only(json!({"pid": holder.pid()})).clone();
    let whole = listed["path"].text().len() > libc::PATH_MAX as usize;
    assert!(
        whole || listed["truncated"] == true,
        "cut, and not marked: {listed}"
    );
    scene.assert_blocked(json!({"pid": holder.pid(), "fd": fd}), || drop(holder));
}

#[test]
fn control_characters_never_come_out_raw() {
    let scene = Scene::new();
    let hostile = "\x1b[2J\x07\r\x7f\u{9b}31m\u{202e}\nFORGED";
    let mut holder = holder_of(&make_file(scene.volume.join(hostile), ""));
    holder.set_name("\x1b[1m\u{9b}\nFORGED");
    mounts::tmpfs(scene.volume.join("sub").join(hostile));
    for command in ["why", "holders"] {
        let arguments = [command, &scene.pod.uid];
        let podhold = &scene.node.podhold;
        for outcome in [podhold.text(&arguments), podhold.json(&arguments)] {
            assert_safe_for_a_terminal(&outcome.says("FORGED"));
        }
    }
}
