//! Directories that cannot be removed, or take long.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use podhold_tests::{Json, patience, skip};
use rustix::fs::{IFlags, ioctl_setflags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_remount};
use serde_json::json;

use super::{Case, ODD_NAME, assert_mentions, with};
use crate::stage::{Kubelet, Node, make_file, mounts};

#[test]
fn an_immutable_file() {
    check_protected_file(IFlags::IMMUTABLE, "immutable");
}

#[test]
fn an_append_only_file() {
    check_protected_file(IFlags::APPEND, "append");
}

fn check_protected_file(flag: IFlags, described_as: &str) {
    let mut case = Case::new();
    let volume = case.pod.disk_volume("scratch");
    let file = make_file(volume.join("sub").join(OsStr::from_bytes(ODD_NAME)), "");
    if let Err(error) = ioctl_setflags(File::open(file).unwrap(), flag) {
        skip!("this kernel's tmpfs has no file attributes: {error}");
    }
    let expected = json!({"cause": "undeletable", "gate": "volumes", "culprit": {"kind": "file"}});
    let finding = case.cold_and_traced(expected, Errno::PERM);
    assert_mentions(&finding, described_as);
    assert!(
        finding["culprit"]["path"].text().contains("FORGED"),
        "{finding:#}"
    );
    case.take_next_step(&finding, &volume);
    case.finish_teardown();
}

#[test]
fn a_file_system_that_has_gone_read_only() {
    let mut case = Case::new();
    let volume = case.pod.disk_volume("scratch");
    let root = mounts::bind(&case.node.root, &case.node.root);
    mount_remount(&root, MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
    let expected = json!({
        "cause": "node_disk", "gate": "volumes", "blocking": true,
        "culprit": {"kind": "filesystem", "path": root}, "step": {"risk": "reads"},
    });
    case.cold(expected.clone());
    let mut watch = case.node.podhold.watch();
    assert_eq!(case.kubelet.remove_all(&volume), Err(Errno::ROFS));
    let finding = case.await_finding(
        &mut watch,
        &with(expected, json!({"call": {"error": "EROFS"}})),
    );
    assert_mentions(&finding, "read-only");
}

#[test]
fn very_many_files_are_slow_and_not_stuck() {
    const FILES: u32 = 200_000;
    const MOST_RECORDS: usize = 100;
    let case = Case::on(Node::alone(), Kubelet::start);
    let volume = case.pod.disk_volume("scratch");
    let files = || (0..FILES).map(|number| volume.join(number.to_string()));
    files().for_each(|file| drop(File::create(file).unwrap()));
    let mut watch = case.node.podhold.watch();
    let slow = json!({
        "cause": "slow", "gate": "volumes", "effect": "delays", "blocking": false,
        "culprit": {"kind": "file", "path": volume},
    });

    let diagnosed = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            // Stands for a slow disk, for as long as podhold needs to notice.
            let pause: Duration = patience() / FILES;
            for file in files() {
                fs::remove_file(file).unwrap();
                if !diagnosed.load(Ordering::Relaxed) {
                    thread::sleep(pause);
                }
            }
        });
        let finding = case.await_finding(&mut watch, &slow);
        assert!(
            finding["files_per_second"].as_f64() > Some(0.0),
            "{finding}"
        );
        let why = case
            .node
            .podhold
            .json(&["why", &case.pod.uid, "--wait", "3s"])
            .exits(0);
        why.json()["pods"].only(json!({"state": "tearing_down", "findings": [slow]}));
        diagnosed.store(true, Ordering::Relaxed);
    });
    fs::remove_dir_all(&case.pod.dir).unwrap();

    watch.wait_for(json!({"type": "teardown", "pod_uid": case.pod.uid}));
    let records = watch.interrupt().records;
    assert!(
        records.items().len() <= MOST_RECORDS,
        "{} records",
        records.items().len()
    );
    records.assert_none(json!({"pod_uid": case.pod.uid, "blocking": true}));
}
