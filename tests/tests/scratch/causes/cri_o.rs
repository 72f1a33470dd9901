//! CRI-O, which runs no pause process and waits for no holder of a rootfs.

use podhold_tests::{Actor, Json};
use serde_json::json;

use super::Case;
use crate::stage::{Api, CriOPod, PodObject};

#[test]
fn a_live_pod_and_a_crash_loop_have_no_finding() {
    let mut case = Case::new();
    let mut pod = CriOPod::start(&case.node, &case.pod);
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod)]);
    let is_healthy = json!({"state": "running", "findings": []});
    let cri = pod.serve(&case.node);
    case.verdict().assert_matches(is_healthy.clone());

    drop(cri);
    pod.container = None;
    let _cri = pod.serve(&case.node);
    case.verdict().assert_matches(is_healthy.clone());
    case.node.podhold.unset("--kubeconfig");
    case.verdict().assert_matches(is_healthy);
}

#[test]
fn a_holder_of_a_rootfs_blocks_nothing() {
    let mut case = Case::new();
    let mut pod = CriOPod::start(&case.node, &case.pod);
    let mut holder = Actor::start();
    holder.chdir(&pod.app.rootfs);
    pod.container = None;
    let _cri = pod.serve(&case.node);
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod).deleted(30)]);
    case.assert_waiting("sandbox");
    let holders = case.node.podhold.holders(&case.pod);
    holders.only(json!({"pid": holder.pid(), "blocking": false}));
}

#[test]
fn a_container_that_is_listed_without_its_process_is_removed_through_cri_os_socket() {
    let mut case = Case::new();
    let mut pod = CriOPod::start(&case.node, &case.pod);
    let _cri = pod.serve(&case.node);
    pod.container = None;
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod).overdue()]);
    let finding = case.cold(json!({
        "cause": "runtime_mismatch", "gate": "tasks", "blocking": true,
        "culprit": {"kind": "runtime"},
    }));
    let step = finding["next_step"].text();
    assert!(
        step.starts_with("crictl -r unix:///run/crio/crio.sock "),
        "{step}"
    );
    assert!(!step.contains(&pod.sandbox.id[..12]), "{step}");
}
