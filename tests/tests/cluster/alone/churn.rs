//! A short `cargo xtask churn`. Its two equal runs are left out, since one such pair in
//! twenty may differ by chance.

use std::fs;

use podhold_tests::{Json, assert_documented, podhold_binary, run};
use serde_json::{Value, json};
use xtask::churn::{Load, Workload};

use crate::stage::{on_idle_machine, podhold};

#[test]
fn large_empty_dirs_are_flagged_in_volumes_and_an_observer_agrees_on_the_times() {
    on_idle_machine(|| {
        let runs = tempfile::tempdir().unwrap();
        let load = Load {
            podhold: &podhold_binary(),
            directory: runs.path(),
            rounds: 1,
            pods_per_round: 20,
        };
        // In one turn each, the files must outweigh any change in the machine's load.
        let workloads = [Workload::new("base", 0), Workload::new("large", 15_000)];
        let agreement = load.record(&workloads).unwrap();
        assert_eq!(agreement.count(), 40);
        // On a busy machine the observer itself can be late.
        assert!(agreement.outside_tolerance() <= 2, "{agreement}");

        let mut compare = podhold(&["compare", "base", "large", "-o", "json"]);
        let comparison = run(compare.current_dir(&runs)).exits(1).json();
        comparison["measures"].only(json!({"name": "volumes", "movement": "slower"}));

        let recording = fs::read_to_string(runs.path().join("large/round-1.jsonl")).unwrap();
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        assert_documented(&recording.lines().map(parse).collect());
    });
}
