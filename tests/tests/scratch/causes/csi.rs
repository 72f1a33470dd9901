//! CSI volumes, which only their driver may unmount.

use podhold_tests::{Actor, Json};
use rustix::io::Errno;
use serde_json::{Value, json};

use super::{Case, assert_mentions, held_by, with};
use crate::stage::{
    Api, BlockVolume, CSI_DRIVER, CsiVolume, Pod, PodObject, make_dir, make_file, mounts,
    random_uid, start_csi_driver,
};

/// That would leave the driver's own state, and the disk's attachment, behind.
#[track_caller]
pub(super) fn assert_no_bare_umount(finding: &Value) {
    let step = finding["next_step"].as_str().unwrap_or_default();
    assert!(!step.contains("umount"), "{finding:#}");
}

fn driver_has_gone() -> Value {
    json!({
        "cause": "csi_unavailable", "phase": "volumes", "gate": "volumes", "blocking": true,
        "culprit": {"kind": "csi_driver", "name": CSI_DRIVER},
    })
}

#[test]
fn a_driver_that_has_gone() {
    let case = Case::new();
    CsiVolume::mounted(&case.node, &case.pod);
    let expected = driver_has_gone();
    assert_mentions(&case.cold(expected.clone()), CSI_DRIVER);
    // A crashed driver leaves its socket.
    drop(start_csi_driver(&case.node));
    case.cold_and_live(expected);
    case.verdict()["findings"]
        .items()
        .iter()
        .for_each(assert_no_bare_umount);
}

#[test]
fn a_live_driver_is_waited_for() {
    let case = Case::new();
    CsiVolume::mounted(&case.node, &case.pod);
    let driver = start_csi_driver(&case.node);
    assert_no_bare_umount(&case.assert_waiting("volumes"));
    let owner = json!({"kind": "csi_driver", "name": CSI_DRIVER, "pid": driver.pid()});
    case.verdict()
        .assert_matches(json!({"gate": {"owner": owner}}));
}

#[test]
fn a_driver_that_is_known_only_by_its_registration() {
    let case = Case::new();
    CsiVolume::mounted(&case.node, &case.pod);
    let registry = make_dir(case.node.root.join("plugins_registry"));
    let mut registrar = Actor::start();
    registrar.listen(&registry.join(format!("{CSI_DRIVER}-reg.sock")));
    case.assert_waiting("volumes");
}

#[test]
fn files_left_in_an_unmounted_directory() {
    let mut case = Case::new();
    let _driver = start_csi_driver(&case.node);
    let volume = CsiVolume::unmounted(&case.node, &case.pod);
    make_file(
        volume.mount.join("written-while-unmounted"),
        "the only copy",
    );
    let finding = case.cold(json!({
        "cause": "undeletable", "gate": "volumes", "blocking": true, "path": volume.mount,
        "culprit": {"kind": "file", "path": volume.mount},
    }));
    let step = finding["next_step"].as_str().unwrap_or_default();
    assert!(
        !step.contains("rm "),
        "the files may be a user's data: {step}"
    );

    let mut watch = case.node.podhold.watch();
    assert_eq!(case.kubelet.remove(&volume.mount), Err(Errno::NOTEMPTY));
    case.await_finding(
        &mut watch,
        &json!({"cause": "undeletable", "path": volume.mount}),
    );
}

#[test]
fn a_held_global_mount_does_not_block_its_pod() {
    let case = Case::new();
    let _driver = start_csi_driver(&case.node);
    let volume = CsiVolume::mounted(&case.node, &case.pod);
    let mut holder = Actor::start();
    holder.open(volume.global.join("data"));
    let expected = with(
        held_by(&holder),
        json!({"gate": "cleanup", "path": volume.global}),
    );
    let waiting = json!({"cause": "unknown", "gate": "volumes", "effect": "delays"});
    case.cold_among(
        with(expected.clone(), json!({"effect": "leaks"})),
        &[waiting],
    );

    let mut watch = case.node.podhold.watch();
    assert_eq!(mounts::unmount(&volume.mount), Ok(()));
    mounts::assert_busy(&volume.global);
    case.await_finding(&mut watch, &expected);
}

#[test]
fn a_held_block_volume() {
    let case = Case::new();
    let _driver = start_csi_driver(&case.node);
    let volume = BlockVolume::new(&case.node, &case.pod);
    let mut holder = Actor::start();
    holder.open(&volume.published);
    let expected = with(held_by(&holder), json!({"path": volume.published}));
    case.cold(expected.clone())["holders"].only(json!({"blocking": true}));

    let mut watch = case.node.podhold.watch();
    mounts::assert_busy(&volume.published);
    case.await_finding(
        &mut watch,
        &json!({"path": volume.published, "call": {"error": "EBUSY"}}),
    );
}

#[test]
fn a_pod_deleted_while_its_volume_would_not_mount() {
    let mut case = Case::new();
    case.pod = Pod::new(&case.node, &random_uid(), "shop", "never");
    CsiVolume::unmounted(&case.node, &case.pod);
    let _api = Api::start(&mut case.node, [PodObject::pending(&case.pod).overdue()]);
    case.cold_and_live(driver_has_gone());
    case.verdict()
        .assert_matches(json!({"never_started": true, "name": "never"}));
    case.node
        .podhold
        .text(&["why", "never"])
        .says("never started");
}
