//! What a command asks of the API server, and what it makes of a refusal.

use podhold_tests::Json;
use serde_json::json;

use super::Stuck;
use crate::stage::{Api, NODE_NAME, PodObject, random_uid};

#[test]
fn pods_are_listed_from_the_api_servers_cache() {
    let mut stuck = Stuck::new();
    let api = Api::start(
        &mut stuck.node,
        [PodObject::completed(&stuck.pod).overdue()],
    );
    stuck.node.podhold.why(&stuck.pod);
    assert_eq!(api.requests("/pods")[0].query["resourceVersion"], "0");
}

#[test]
fn an_empty_list_shows_that_an_object_has_gone_only_if_the_node_is_confirmed() {
    let mut stuck = Stuck::new();
    let api = Api::start(&mut stuck.node, []);
    let podhold = &stuck.node.podhold;
    podhold
        .why(&stuck.pod)
        .assert_matches(json!({"state": "leftover"}));

    let node = format!("/nodes/{NODE_NAME}");
    api.refuse(&node);
    podhold
        .why(&stuck.pod)
        .assert_matches(json!({"state": "stuck"}));
    podhold.text(&["why"]).says("does not confirm that name");

    api.answer(&node, 404, json!({"kind": "Status", "code": 404}));
    podhold
        .why(&stuck.pod)
        .assert_matches(json!({"state": "stuck"}));
    podhold.text(&["why"]).says("it has no node scratch-node");
}

#[test]
fn a_pod_with_a_mirror_annotation_does_not_take_anothers_place() {
    let mut stuck = Stuck::new();
    let mut other = stuck.node.pod("impostor");
    std::fs::remove_dir_all(&other.dir).unwrap();
    std::fs::remove_dir_all(&other.logs).unwrap();
    other.uid = stuck.pod.uid.clone();
    // The list is in the order of the UIDs, and the later object would win.
    let impostor = PodObject::running(&other).mirrored_as(&format!("z{}", random_uid()));
    let _api = Api::start(
        &mut stuck.node,
        [PodObject::completed(&stuck.pod).overdue(), impostor],
    );
    let verdict = stuck.node.podhold.why(&stuck.pod);
    verdict.assert_matches(json!({"name": "web-0", "state": "stuck"}));
}
