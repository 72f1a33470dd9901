//! Pods that must never be called stuck.

use podhold_tests::{Actor, Json};
use serde_json::json;

use super::Case;
use crate::stage::{Api, Pod, PodCgroup, PodObject, random_uid};

impl Case {
    #[track_caller]
    fn assert_untroubled(&self, state: &str) {
        self.verdict()
            .assert_matches(json!({"state": state, "findings": []}));
        let all = self.node.podhold.json(&["why"]).exits(0).json();
        all["pods"].assert_none(json!({"uid": self.pod.uid, "state": "stuck"}));
    }
}

#[test]
fn a_running_pod() {
    let case = Case::new();
    case.pod.sub_path(&case.pod.memory_volume("cache"));
    let cgroup = PodCgroup::new(&case.pod);
    let _container = cgroup.start_container();
    case.assert_untroubled("running");
}

#[test]
fn a_running_pod_is_told_what_would_block_it() {
    let case = Case::new();
    let cgroup = PodCgroup::new(&case.pod);
    let _container = cgroup.start_container();
    let mut holder = Actor::start();
    holder.open(case.pod.memory_volume("cache"));
    let finding = json!({"cause": "held", "holders": [{"pid": holder.pid()}]});
    case.verdict()
        .assert_matches(json!({"state": "running", "findings": [finding]}));
    case.node
        .podhold
        .text(&["why", "web-0"])
        .exits(0)
        .says("would");
    case.node.podhold.json(&["why"]).exits(0).json()["pods"]
        .assert_none(json!({"uid": case.pod.uid}));
}

#[test]
fn a_starting_pod_whose_volumes_are_mounted() {
    let mut case = Case::new();
    case.pod = Pod::new(&case.node, &random_uid(), "shop", "starting");
    case.pod.secret("token");
    case.assert_untroubled("running");
    let _api = Api::start(&mut case.node, [PodObject::pending(&case.pod)]);
    case.assert_untroubled("running");
}

/// As after a reboot, or while a sandbox is replaced.
#[test]
fn a_pod_that_is_between_processes() {
    let mut case = Case::new();
    case.pod.secret("token");
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod)]);
    case.assert_untroubled("running");
}

#[test]
fn a_completed_pod() {
    let mut case = Case::new();
    case.assert_untroubled("done");
    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod)]);
    case.assert_untroubled("done");
}

#[test]
fn a_pod_that_was_deleted_a_moment_ago() {
    let mut case = Case::new();
    case.pod.secret("token");
    let cgroup = PodCgroup::new(&case.pod);
    let _container = cgroup.start_container();
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod).deleted(600)]);
    case.verdict()
        .assert_matches(json!({"state": "tearing_down"}));
}

#[test]
fn watch_finds_nothing_wrong_with_healthy_pods() {
    let case = Case::new();
    let running = case.node.pod("running");
    let starting = Pod::new(&case.node, &random_uid(), "shop", "starting");
    let completed = case.node.pod("completed");
    for pod in [&running, &starting, &case.pod] {
        pod.secret("token");
    }
    let cgroup = PodCgroup::new(&running);
    let _container = cgroup.start_container();
    let mut watch = case.node.podhold.watch();
    // The slowest finding to come, so any wrong one has had its time.
    case.await_finding(&mut watch, &json!({"cause": "unknown", "effect": "delays"}));
    let records = watch.interrupt().records;
    for pod in [running, starting, completed] {
        records.assert_none(json!({"pod_uid": pod.uid}));
    }
}
