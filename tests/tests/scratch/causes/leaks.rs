//! Mounts that outlast their use, or multiply.

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, Json};
use serde_json::json;

use super::{Case, process};
use crate::stage::{mount_new_disk, mounts};

#[test]
fn a_private_copy_that_keeps_a_disk_alive() {
    let case = Case::new();
    let volume = case.pod.volume_path("local-volume", "disk");
    mount_new_disk(&case.node, &volume);
    let mut keeper = Actor::named("node-exporter");
    keeper.copy_mount_namespace(Propagation::Private);
    mounts::unmount(&volume).unwrap();

    let expected = json!({
        "cause": "leaked_mount", "gate": "volumes", "effect": "leaks", "culprit": process(&keeper),
        "holders": [{"pid": keeper.pid()}],
    });
    case.cold_among(
        expected.clone(),
        &[json!({"cause": "unknown", "effect": "delays"})],
    );
    case.await_finding(&mut case.node.podhold.watch(), &expected);
    let listed = case.node.podhold.json(&["why"]).exits(0).json();
    listed["pods"].only(json!({"uid": case.pod.uid}));

    drop(keeper);
    case.verdict()["findings"].assert_none(json!({"cause": "leaked_mount"}));
}

#[test]
fn a_slave_copy_goes_with_its_original() {
    let case = Case::new();
    let volume = case.pod.volume_path("local-volume", "disk");
    mount_new_disk(&case.node, &volume);
    let mut bystander = Actor::start();
    bystander.copy_mount_namespace(Propagation::Slave);
    case.verdict()["findings"].assert_none(json!({"cause": "leaked_mount"}));
    mounts::unmount(&volume).unwrap();
    std::fs::remove_dir(&volume).unwrap();
    case.verdict().assert_matches(json!({"findings": []}));
}

#[test]
fn mounts_that_double_on_each_restart() {
    let case = Case::new();
    let inner = case.pod.memory_volume("cache").join("sub");
    // A shared mount bound onto itself propagates to its own peers.
    let restart = || mounts::bind(&inner, &inner);
    restart();
    restart();
    assert_eq!(mounts::under(&inner).len(), 3);
    case.verdict()["findings"].assert_none(json!({"cause": "mount_explosion"}));
    restart();
    assert_eq!(mounts::under(&inner).len(), 7);
    let expected = json!({
        "cause": "mount_explosion", "gate": "volumes", "culprit": {"kind": "mount", "path": inner},
    });
    case.cold_among(expected.clone(), &[json!({"cause": "nested_mount"})]);
    case.await_finding(&mut case.node.podhold.watch(), &expected);
}
