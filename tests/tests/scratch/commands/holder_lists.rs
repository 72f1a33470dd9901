//! `holders`: by pod, by path, or for the whole node.

use podhold_tests::{Actor, Json, run};
use serde_json::json;

use super::Stuck;

#[test]
fn a_path_narrows_the_list_to_its_volume() {
    let stuck = Stuck::new();
    let mut other = Actor::start();
    other.open(stuck.pod.secret("token"));
    let podhold = &stuck.node.podhold;
    let absolute = podhold.json(&["holders", stuck.volume.to_str().unwrap()]);
    let relative = run(podhold
        .command(&["holders", "./cache/", "-o", "json"])
        .current_dir(stuck.volume.parent().unwrap()));
    for outcome in [absolute, relative] {
        let answer = outcome.exits(0).json();
        let holders = &answer["pods"].only(json!({"uid": stuck.pod.uid}))["holders"];
        holders
            .only(json!({}))
            .assert_matches(json!({"pid": stuck.holder.pid(), "blocking": true}));
    }
}

#[test]
fn a_path_of_no_pod_is_an_error() {
    let stuck = Stuck::new();
    let path = stuck.node.outside("elsewhere");
    let path = path.to_str().unwrap();
    stuck
        .node
        .podhold
        .text(&["holders", path])
        .exits(2)
        .complains(path);
}

#[test]
fn without_an_argument_it_covers_every_pod() {
    let mut stuck = Stuck::new();
    let other = stuck.node.pod("web-1");
    stuck.holder.chdir(other.secret("token"));
    stuck.node.podhold.json(&["holders"]).exits(0).json()["pods"].assert_matches(json!([
        {"uid": stuck.pod.uid, "holders": [{"kind": "fd"}]},
        {"uid": other.uid, "holders": [{"kind": "cwd"}]},
    ]));
}

#[test]
fn the_text_marks_each_holder() {
    let stuck = Stuck::new();
    let mut reader = Actor::named("tail");
    reader.open(stuck.pod.log_file());
    let outcome = stuck.node.podhold.text(&["holders", "web-0"]).exits(0);
    println!("{}", outcome.stdout);
    outcome
        .says("fluent-bit")
        .says("block")
        .says("tail")
        .says("harmless");
}
