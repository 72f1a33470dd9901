//! `why`: choosing pods, its exit status, and waiting for a retry.

use podhold_tests::{Json, Running, eventually};
use serde_json::json;

use super::Stuck;
use crate::stage::{Node, Pod, PodCgroup, mounts, random_uid};

#[test]
fn every_form_of_selector_finds_the_pod() {
    let stuck = Stuck::new();
    stuck.node.pod("web-01").secret("token");
    let uid = &stuck.pod.uid;
    for selector in [uid, &uid[..8], "web-0", "shop/web-0"] {
        let answer = stuck.node.podhold.json(&["why", selector]).exits(1).json();
        answer.assert_matches(json!({"schema": 1, "lost_events": 0}));
        answer["pods"]
            .only(json!({}))
            .assert_matches(json!({"uid": uid}));
    }
}

#[test]
fn an_unknown_pod_is_an_error() {
    let stuck = Stuck::new();
    for command in ["why", "holders"] {
        for selector in ["no-such-pod", "other/web-0"] {
            let outcome = stuck.node.podhold.text(&[command, selector]).exits(2);
            assert_eq!(
                outcome
                    .complains(selector)
                    .complains("podhold holders")
                    .stdout,
                ""
            );
        }
    }
}

#[test]
fn an_ambiguous_selector_is_an_error_that_lists_the_candidates() {
    let stuck = Stuck::new();
    let prefix = &stuck.pod.uid[..8];
    let twin_uid = format!("{prefix}{}", &random_uid()[8..]);
    Pod::new(&stuck.node, &twin_uid, "staging", "web-0").having_run();
    for selector in ["web-0", prefix] {
        let outcome = stuck.node.podhold.text(&["why", selector]).exits(2);
        outcome.complains("shop/web-0").complains("staging/web-0");
    }
    stuck.node.podhold.text(&["why", "shop/web-0"]).exits(1);
}

#[test]
fn without_a_selector_it_lists_the_pods_being_torn_down() {
    let stuck = Stuck::new();
    let [forgotten, running] = ["forgotten", "running"].map(|name| stuck.node.pod(name));
    forgotten.secret("token");
    running.secret("token");
    let cgroup = PodCgroup::new(&running);
    let _container = cgroup.start_container();
    let pods = &stuck.node.podhold.json(&["why"]).exits(1).json()["pods"];
    pods.assert_matches(json!([{"uid": stuck.pod.uid}, {"uid": forgotten.uid}]));
    assert_eq!(pods.items().len(), 2, "{pods:#}");
}

#[test]
fn an_empty_node_is_fine_and_is_said_to_be() {
    let node = Node::new();
    assert_eq!(
        node.podhold.json(&["why"]).exits(0).json()["pods"],
        json!([])
    );
    assert_ne!(node.podhold.text(&["why"]).exits(0).stdout, "");
}

#[test]
fn waiting_catches_the_retry() {
    let stuck = Stuck::new();
    let arguments = ["why", "web-0", "--wait", "10m", "-o", "json"];
    let mut why = Running::start(&mut stuck.node.podhold.command(&arguments));
    eventually("why to see a retry", || {
        mounts::assert_busy(&stuck.volume);
        why.has_ended().then_some(())
    });
    why.finish().exits(1).json()["pods"].only(json!({"findings": [{
        "cause": "held", "basis": "observed", "call": {"op": "umount", "error": "EBUSY"},
        "holders": [{"pid": stuck.holder.pid()}],
    }]}));
}

#[test]
fn waiting_in_vain_gives_the_inferred_verdict() {
    let stuck = Stuck::new();
    let answer = stuck
        .node
        .podhold
        .json(&["why", "web-0", "--wait", "300ms"])
        .exits(1)
        .json();
    answer["pods"].only(json!({"findings": [{"cause": "held", "basis": "inferred"}]}));
}
