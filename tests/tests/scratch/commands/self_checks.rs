//! `doctor` and `demo`.

use std::process::Command;

use podhold_tests::{Json, podhold_binary, run};
use serde_json::{Value, json};

use crate::stage::{Confinement, Node, mounts};

#[test]
fn doctor_passes_where_the_probes_fire() {
    let node = Node::new();
    let outcome = node.podhold.text(&["doctor"]).exits(0);
    println!("{}", outcome.stdout);
    outcome.says("probes").says(node.root.to_str().unwrap());
    node.podhold
        .json(&["doctor"])
        .exits(0)
        .json()
        .assert_matches(json!({"schema": 1}));
}

/// A refused object is replaced by the slower one, so that no other test would notice.
#[test]
fn the_kernel_accepts_the_first_programs_that_it_is_offered() {
    let node = Node::new();
    let outcome = node
        .podhold
        .text(&["--log-level", "debug", "doctor"])
        .exits(0);
    assert!(!outcome.stderr.contains("trying again"), "{outcome}");
}

#[test]
fn doctor_fails_where_they_cannot_and_says_what_is_needed() {
    let mut node = Node::new();
    node.podhold.confinement = Confinement::WithoutBpf;
    let outcome = node.podhold.text(&["doctor"]).exits(2);
    println!("{outcome}");
    outcome.says("CAP_");
}

#[test]
fn demo_diagnoses_a_real_holder_and_leaves_nothing_behind() {
    let node = Node::new();
    let temporary = node.outside("tmp");
    let mounts_before = mounts::table().len();
    let demo = |format| {
        let mut command = Command::new(podhold_binary());
        run(command
            .args(["demo", "-o", format])
            .env_clear()
            .env("TMPDIR", &temporary))
        .exits(0)
    };

    let text = demo("text");
    println!("{text}");
    text.says("EBUSY").says("held by").says("volumes");

    let lines = demo("json").stdout;
    let records: Value = serde_json::Deserializer::from_str(&lines)
        .into_iter::<Value>()
        .map(Result::unwrap)
        .collect();
    records.assert_matches(json!([{"type": "finding", "cause": "held"}, {"type": "teardown"}]));

    assert_eq!(mounts::table().len(), mounts_before);
    assert_eq!(temporary.read_dir().unwrap().count(), 0);
}
