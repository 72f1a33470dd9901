//! A pod's cgroup, in each hierarchy and under each naming.

use podhold_tests::{Actor, Json};
use rustix::io::Errno;
use serde_json::json;

use super::{Case, assert_mentions, process};
use crate::stage::{Api, Cri, Hierarchy, Naming, PodCgroup, PodObject};

const SYSTEMD: Naming = Naming::Systemd("cri-containerd");

#[test]
fn v1_with_cgroupfs_names() {
    check_stray_process(Hierarchy::V1Freezer, Naming::Cgroupfs);
}

#[test]
fn v1_with_systemd_names() {
    check_stray_process(Hierarchy::V1Freezer, SYSTEMD);
}

#[test]
fn v2_with_cgroupfs_names() {
    check_stray_process(Hierarchy::V2, Naming::Cgroupfs);
}

#[test]
fn v2_with_systemd_names() {
    check_stray_process(Hierarchy::V2, SYSTEMD);
}

fn check_stray_process(hierarchy: Hierarchy, naming: Naming) {
    let mut case = Case::new();
    let cgroup = PodCgroup::of_kind(&case.pod, hierarchy, naming);
    let container = cgroup.start_container();
    case.verdict().assert_matches(json!({"state": "running"}));

    let stray = Actor::named("stray");
    cgroup.admit(&stray);
    drop(container.process);
    case.kubelet.remove(&container.cgroup).unwrap();
    let _cri = Cri::start(&mut case.node, &[]);
    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod).overdue()]);

    let finding = case.cold_and_live(json!({
        "cause": "cgroup_busy", "phase": "cgroup", "gate": "cgroup", "blocking": true,
        "culprit": process(&stray),
    }));
    assert_mentions(&finding, &stray.pid().to_string());
}

#[test]
fn a_failed_removal_needs_no_other_source() {
    let mut case = Case::new();
    case.pod.memory_volume("cache");
    let cgroup = PodCgroup::new(&case.pod);
    let stray = Actor::named("stray");
    cgroup.admit(&stray);
    let mut watch = case.node.podhold.watch();

    case.kubelet.tear_down_volumes(&case.pod).unwrap();
    assert_eq!(case.kubelet.remove(&cgroup.dir), Err(Errno::BUSY));

    let expected = json!({
        "cause": "cgroup_busy", "gate": "cgroup", "culprit": process(&stray),
        "basis": "observed", "call": {"error": "EBUSY"},
    });
    assert_mentions(
        &case.await_finding(&mut watch, &expected),
        &stray.pid().to_string(),
    );
}
