//! What each release stored still opens whole, and its JSON fields keep their names and values.
//!
//! `tests/recordings/VERSION` has what that release recorded on the lab cluster, and what it
//! made of that. The recordings are never edited, and the results only where they were wrong.

use std::fs;
use std::path::Path;
use std::process::Command;

use podhold_tests::{Json, assert_documented, podhold_binary, releases, run};
use serde_json::{Value, json};

fn records(recording: &Path) -> Value {
    let text = fs::read_to_string(recording).unwrap();
    let values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    values.map(Result::unwrap).collect()
}

#[test]
fn earlier_recordings_give_the_results_that_they_gave() {
    for release in releases() {
        for (arguments, status, expected) in [
            ("report stuck.jsonl", 0, "report.json"),
            ("compare base.jsonl.gz large.jsonl.gz", 1, "compare.json"),
        ] {
            let mut podhold = Command::new(podhold_binary());
            podhold.env_clear().current_dir(&release);
            let outcome = run(podhold.args(arguments.split(' ')).args(["-o", "json"]));
            let mut expected = records(&release.join(expected))[0].take();
            // Sentences are for people, and may improve.
            expected.as_object_mut().unwrap().remove("summary");
            outcome.exits(status).json().assert_matches(expected);
        }
        let count = records(&release.join("stuck.jsonl")).items().len();
        records(&release.join("report.json"))[0].assert_matches(json!({"records": count}));
    }
}

#[test]
fn earlier_recordings_fit_the_schema() {
    for release in releases() {
        for recording in ["stuck.jsonl", "daemon/history-00000001.jsonl"] {
            assert_documented(&records(&release.join(recording)));
        }
    }
}

#[test]
fn earlier_snapshots_and_bundles_name_the_same_culprits() {
    let blame = |report: &Value| {
        let findings = report["pods"]
            .items()
            .iter()
            .flat_map(|pod| pod["findings"].items());
        let gist = |it: &Value| json!([it["cause"], it["culprit"]["name"], it["next_step"]]);
        let mut blame = Vec::from_iter(findings.map(|it| gist(it).to_string()));
        blame.sort();
        blame
    };
    // The first release had neither.
    for release in releases().iter().filter(|it| !it.ends_with("0.1.0")) {
        let why = |file: &Path| {
            let mut podhold = Command::new(podhold_binary());
            podhold.env_clear().args(["why", "-o", "json", "--from"]);
            blame(&run(podhold.arg(file)).exits(1).json())
        };
        let expected = blame(&records(&release.join("why.json"))[0]);
        assert_eq!(why(&release.join("stuck-snapshot.json.gz")), expected);
        let unpacked = tempfile::tempdir().unwrap();
        let mut tar = Command::new("tar");
        tar.args(["--strip-components=1", "-xf"])
            .arg(release.join("bundle.tar.gz"));
        run(tar.current_dir(&unpacked)).exits(0);
        let of_bundle = why(&unpacked.path().join("snapshot.json.gz"));
        assert!(!of_bundle.is_empty() && of_bundle.iter().all(|it| expected.contains(it)));
    }
}
