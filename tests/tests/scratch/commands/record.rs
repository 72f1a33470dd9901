//! `record`, around a command or for a time.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use podhold_tests::{Json, Outcome, Running, assert_documented, eventually, podhold_binary, run};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::Stuck;
use crate::stage::{Kubelet, Node, make_file};

fn record(node: &Node, file: &Path, arguments: &[&str]) -> Command {
    let mut command = node.podhold.command(&["record"]);
    command.arg("-f").arg(file).args(arguments);
    command.current_dir(&node.scratch).stdin(Stdio::null());
    command
}

fn file(node: &Node) -> PathBuf {
    node.scratch.join("run.jsonl")
}

fn records(file: &Path) -> Value {
    let text = fs::read_to_string(file).unwrap_or_default();
    let lines = text.lines().map(serde_json::from_str::<Value>);
    lines.map_while(Result::ok).collect()
}

#[track_caller]
fn await_record(file: &Path, pattern: Value) {
    let is_there = || !records(file).all(pattern.clone()).is_empty();
    eventually(&pattern.to_string(), || is_there().then_some(()));
}

fn report(file: &Path) -> Outcome {
    let mut report = Command::new(podhold_binary());
    run(report.env_clear().args(["report", "-o", "json"]).arg(file))
}

#[test]
fn the_command_runs_once_the_probes_are_attached() {
    let node = Node::new();
    let pod = node.pod("web-0");
    pod.memory_volume("cache");
    let script = format!(
        "echo chatter; cd {}; umount {1}/volumes/*/cache && rm -r {1}",
        node.root.join("pods").display(),
        pod.uid
    );
    let arguments = ["-o", "json", "--", "sh", "-c", &script];
    let outcome = run(&mut record(&node, "run.jsonl".as_ref(), &arguments)).exits(0);
    let summary = outcome.complains("recording").complains("chatter").json();
    summary.assert_matches(json!({"file": "run.jsonl", "teardowns": {"complete": 1}}));
    let report = report(&file(&node)).exits(0).json();
    report.assert_matches(json!({"slowest": [{"name": "web-0"}], "warnings": []}));
}

#[test]
fn a_command_that_fails_is_exit_2_and_the_recording_is_kept() {
    let node = Node::new();
    for (command, complaint) in [
        ("false", "the command failed (exit status: 1)"),
        ("/no/such/load", "cannot start the command /no/such/load"),
    ] {
        let outcome = run(&mut record(&node, &file(&node), &["--", command]));
        outcome.exits(2).complains(complaint);
        records(&file(&node)).only(json!({"type": "start"}));
    }
}

#[test]
fn the_duration_stops_the_command_and_its_children() {
    let node = Node::new();
    // The outcome is complete only when nothing holds the output's pipe any more.
    let script = "(trap 'touch stopped; exit' TERM; sleep 600 & wait) & wait";
    let arguments = ["--duration", "1s", "--", "sh", "-c", script];
    run(&mut record(&node, &file(&node), &arguments)).exits(0);
    assert!(node.scratch.join("stopped").exists());
}

#[test]
fn a_teardown_under_way_is_waited_for() {
    let node = Node::new();
    let pod = node.pod("web-0");
    pod.memory_volume("cache");
    let mut kubelet = Kubelet::start(&node);
    let file = file(&node);
    let mut recorder = Running::start(&mut record(&node, &file, &[]));
    await_record(&file, json!({"type": "start"}));
    kubelet.tear_down_volumes(&pod).unwrap();
    await_record(&file, json!({"type": "phase", "volume": "cache"}));

    recorder.signal(Signal::INT);
    recorder.await_complaint("waiting up to 35s for 1 teardown");
    kubelet.remove_all(&pod.dir).unwrap();
    recorder.finish().exits(0).says("1 complete teardown");
}

#[test]
fn the_wait_is_bounded_and_a_stuck_teardown_is_recorded_as_unfinished() {
    let stuck = Stuck::new();
    let (node, file) = (&stuck.node, file(&stuck.node));
    let kubelet = Kubelet::start(node);
    let recorder = Running::start(&mut record(node, &file, &["--drain", "1s", "--calls"]));
    await_record(&file, json!({"type": "start"}));
    kubelet.unmount(&stuck.volume).unwrap_err();
    await_record(&file, json!({"type": "finding", "basis": "observed"}));

    recorder.signal(Signal::TERM);
    recorder.finish().exits(0).says("1 unfinished, 1 stuck");
    report(&file).json().assert_matches(json!({
        "teardowns": {"complete": 0, "unfinished": 1, "stuck": 1},
        "findings": {"listed": [{"cause": "held", "holders": [{"comm": "fluent-bit"}]}]},
    }));
    assert_documented(&records(&file));
}

#[test]
fn a_killed_recording_stays_readable() {
    for name in ["run.jsonl", "run.jsonl.gz"] {
        let node = Node::new();
        let pod = node.pod("web-0");
        pod.memory_volume("cache");
        let mut kubelet = Kubelet::start(&node);
        let file = node.scratch.join(name);
        let mut recorder = Running::start(&mut record(&node, &file, &[]));
        recorder.await_complaint("until Ctrl-C");
        kubelet.tear_down(&pod);
        let has_it = || report(&file).exits(0).json()["total"]["count"] == 1;
        eventually("the teardown's record", || has_it().then_some(()));

        recorder.signal(Signal::KILL);
        assert_eq!(recorder.finish().code, None);
        assert!(has_it());
        let is_compressed = fs::read(&file).unwrap().starts_with(b"\x1f\x8b");
        assert_eq!(is_compressed, name.ends_with(".gz"));
    }
}

#[test]
fn an_earlier_recording_is_set_aside() {
    let node = Node::new();
    let file = make_file(file(&node), "an hour of work");
    let outcome = run(&mut record(&node, &file, &["--duration", "0"]));
    outcome.exits(0).complains("run.jsonl.old");
    let old = fs::read_to_string(node.scratch.join("run.jsonl.old"));
    assert_eq!(old.unwrap(), "an hour of work");
}

#[test]
fn standard_output_gets_records_alone() {
    let node = Node::new();
    let outcome = run(&mut record(&node, "-".as_ref(), &["--", "echo", "chatter"]));
    let record = outcome.exits(0).complains("chatter").json();
    record.assert_matches(json!({"type": "start"}));
}

#[test]
fn no_command_runs_if_nothing_can_be_written() {
    let node = Node::new();
    for (file, complaint) in [
        ("missing/run.jsonl", "cannot create missing/run.jsonl"),
        ("/dev/full", "cannot write to /dev/full: No space left"),
    ] {
        let outcome = run(&mut record(&node, file.as_ref(), &["--", "touch", "ran"]));
        outcome.exits(2).complains(complaint);
        assert!(!node.scratch.join("ran").exists());
    }
}
