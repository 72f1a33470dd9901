//! File systems whose server hangs or has died. podhold would hang too if it touched them.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use podhold_tests::actor::Request;
use podhold_tests::{Actor, Json, syscall};
use rustix::io::Errno;
use serde_json::{Value, json};

use super::Case;
use super::csi::assert_no_bare_umount;
use crate::stage::{Confinement, CsiVolume, PodCgroup, start_csi_driver};

impl Case {
    /// Gives the server, and its mount under a disk volume.
    fn nested_fuse(&self) -> (Actor, PathBuf) {
        let mountpoint = self.pod.disk_volume("scratch").join("sub");
        (fuse_server(&mountpoint), mountpoint)
    }
}

pub(super) fn fuse_server(mountpoint: &Path) -> Actor {
    let mut server = Actor::named("s3fs");
    server.serve_fuse(mountpoint);
    server
}

/// Leaves `caller` in a call that does not return while `server` lives.
pub(super) fn hang(caller: &mut Actor, server: &mut Actor, mountpoint: &Path) {
    server.stop_answering_fuse();
    caller.begin(&Request::Call(syscall!(
        SYS_openat,
        libc::AT_FDCWD,
        mountpoint,
        libc::O_DIRECTORY
    )));
    server.wait_for_hung_fuse_caller();
}

fn server_fault(cause: &str, mountpoint: &Path) -> Value {
    json!({
        "cause": cause, "gate": "volumes", "path": mountpoint, "blocking": true,
        "culprit": {"kind": "file_server", "path": mountpoint},
    })
}

fn nested_mount(mountpoint: &Path) -> Value {
    json!({
        "cause": "nested_mount", "gate": "volumes",
        "culprit": {"kind": "mount", "path": mountpoint},
    })
}

/// Its callers are nearly always waiting for it, as those of a hung server are.
#[test]
fn a_busy_server_is_not_hung() {
    let case = Case::new();
    let _driver = start_csi_driver(&case.node);
    let volume = CsiVolume::unmounted(&case.node, &case.pod);
    let mut server = fuse_server(&volume.mount);
    server.answer_fuse_slowly();
    let mut callers = [(); 4].map(|()| Actor::named("backup"));
    let is_done = AtomicBool::new(false);
    let outcome = thread::scope(|scope| {
        for caller in &mut callers {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    let absent = syscall!(SYS_chdir, &volume.mount.join("absent"));
                    assert_eq!(caller.call(absent), Err(Errno::NOENT));
                }
            });
        }
        let outcome = case.node.podhold.json(&["why", &case.pod.uid]);
        is_done.store(true, Ordering::Relaxed);
        outcome
    });
    println!("{outcome}");
    let answer = outcome.exits(0).json();
    let findings = &answer["pods"].only(json!({"uid": case.pod.uid}))["findings"];
    findings
        .only(json!({}))
        .assert_matches(json!({"cause": "unknown", "effect": "delays"}));

    hang(&mut callers[0], &mut server, &volume.mount);
    assert_no_bare_umount(&case.cold(server_fault("hung_filesystem", &volume.mount)));
    drop(server);
}

#[test]
fn a_server_that_answers_is_only_a_nested_mount() {
    let mut case = Case::new();
    let (_server, mountpoint) = case.nested_fuse();
    case.cold_and_traced(nested_mount(&mountpoint), Errno::BUSY);
}

#[test]
fn a_call_that_hung_before_podhold_started() {
    let mut case = Case::new();
    let (mut server, mountpoint) = case.nested_fuse();
    hang(&mut case.kubelet.process, &mut server, &mountpoint);
    case.cold_and_live(server_fault("hung_filesystem", &mountpoint));
}

#[test]
fn a_call_that_hangs_while_podhold_watches() {
    let mut case = Case::new();
    let (mut server, mountpoint) = case.nested_fuse();
    let mut watch = case.node.podhold.watch();
    hang(&mut case.kubelet.process, &mut server, &mountpoint);
    case.await_finding(&mut watch, &server_fault("hung_filesystem", &mountpoint));
    watch.interrupt();
}

#[test]
fn podhold_never_waits_for_a_silent_server() {
    let mut case = Case::new();
    let (mut server, mountpoint) = case.nested_fuse();
    let mut holder = Actor::start();
    holder.open(&mountpoint);
    holder.chdir(&mountpoint);
    server.stop_answering_fuse();
    for confinement in [Confinement::None, Confinement::WithoutBpf] {
        case.node.podhold.confinement = confinement;
        case.verdict().assert_matches(json!({"state": "stuck"}));
        case.node
            .podhold
            .holders(&case.pod)
            .assert_matches(json!([{"pid": holder.pid()}]));
        let inside = mountpoint.join("file");
        case.node
            .podhold
            .text(&["holders", inside.to_str().unwrap()])
            .exits(0);
    }
    // Or the holder's exit would wait for it.
    drop(server);
}

#[test]
fn a_server_that_has_died() {
    let mut case = Case::new();
    let (server, mountpoint) = case.nested_fuse();
    drop(server);
    let expected = server_fault("broken_mount", &mountpoint);
    let finding = case.cold_and_traced(expected, Errno::NOTCONN);
    case.take_next_step(&finding, &mountpoint);
    case.finish_teardown();
}

#[test]
fn a_csi_volume_whose_server_has_died() {
    let case = Case::new();
    let _driver = start_csi_driver(&case.node);
    let volume = CsiVolume::unmounted(&case.node, &case.pod);
    drop(fuse_server(&volume.mount));
    let finding = case.cold_and_live(server_fault("broken_mount", &volume.mount));
    assert_no_bare_umount(&finding);
}

#[test]
fn a_running_pod_with_a_dead_mount_is_not_stuck() {
    let case = Case::new();
    let cgroup = PodCgroup::new(&case.pod);
    let _container = cgroup.start_container();
    drop(case.nested_fuse());
    case.verdict()
        .assert_matches(json!({"state": "running", "findings": [{"cause": "broken_mount"}]}));
}
