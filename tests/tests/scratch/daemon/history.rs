//! What outlasts a daemon.

use std::fs;
use std::io::Write;

use podhold_tests::{Json, eventually, run};
use rustix::mount::MountFlags;
use serde_json::json;

use super::{Site, count_missing};
use crate::stage::{make_dir, make_file, mounts};

impl Site {
    /// A kill comes at any time, but what these tests look for must have happened before it.
    fn await_memo(&self, text: &str) {
        eventually(&format!("{text} in the memos"), || {
            let memos = fs::read_to_string(self.state.join("pods.state")).ok()?;
            memos.contains(text).then_some(())
        });
    }
}

#[test]
fn a_killed_daemon_keeps_names_findings_and_the_teardown_under_way() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let stuck = site.stick("web-0", &mut daemon.stream(""));
    let before = daemon.pod(&stuck.pod.uid);
    site.await_memo(r#""cause":"held""#);
    drop(daemon);
    // The node's last word on the name goes, as it does a minute into a real teardown.
    fs::remove_dir_all(&stuck.pod.logs).unwrap();

    let daemon = site.start(&[]);
    let after = daemon.pod(&stuck.pod.uid);
    after.assert_matches(json!({
        "namespace": "shop", "name": "web-0", "name_guessed": null, "state": "stuck",
        "findings": [{"cause": "held", "basis": "observed", "call": {"attempts": 1}}],
        "timeline": before["timeline"],
    }));
    assert!(after["elapsed_ns"].number() > before["elapsed_ns"].number());
    assert_eq!(
        daemon
            .get("/metrics")
            .metric(r#"podhold_stuck_pods{cause="held"}"#),
        1.0
    );

    let mut stream = daemon.stream(&format!("after={}", stuck.finding["seq"]));
    let absence = stream.wait_for(json!({"type": "loss", "where": "not_running"}));
    assert!(absence["since"].is_string(), "{absence}");
    mounts::assert_busy(&stuck.volume);
    stream.wait_for(json!({"id": stuck.finding["id"], "call": {"attempts": 2}}));
    let start = stuck.finding["teardown_started_at"].clone();
    let teardown = site.free(stuck, &mut stream);
    teardown
        .assert_matches(json!({"name": "web-0", "teardown_started_at": start, "complete": false}));
    assert!(teardown["duration_ns"].number() > after["elapsed_ns"].number());

    daemon.stop();
    let history = site.history();
    assert_eq!(count_missing(history.items(), "history"), 0);
    history.only(json!({"type": "teardown"}));
}

#[test]
fn it_says_which_pods_went_while_it_was_down() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let stuck = site.stick("web-0", &mut daemon.stream(""));
    let quiet = site.node.pod("quiet");
    site.await_memo(r#""name":"quiet""#);
    drop(daemon);
    drop(stuck.holder);
    site.kubelet.tear_down(&stuck.pod);
    site.kubelet.tear_down(&quiet);

    site.start(&[]).stop();
    // The run after that has nothing more to say of them.
    site.start(&[]).stop();
    let history = site.history();
    for (pod, name) in [(&stuck.pod, "web-0"), (&quiet, "quiet")] {
        history.only(
            json!({"type": "loss", "where": "not_running", "pod_uid": pod.uid, "name": name}),
        );
    }
    history.only(json!({"id": stuck.finding["id"], "cleared": true}));
    let teardown = history.only(json!({"type": "teardown"}));
    teardown.assert_matches(json!({"pod_uid": stuck.pod.uid, "finished": true, "complete": false}));
}

#[test]
fn sigterm_flushes_and_the_next_run_finishes_the_teardown() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let stuck = site.stick("web-0", &mut stream);
    daemon.stop();
    let cut = stream.wait_for(json!({"type": "teardown", "finished": false}));
    assert_eq!(site.history().items().last(), Some(&cut));
    assert!(!site.socket.exists());

    let daemon = site.start(&[]);
    let teardown = site.free(stuck, &mut daemon.stream(""));
    assert_eq!(teardown["teardown_started_at"], cut["teardown_started_at"]);
    daemon.stop();
    let state = site.state.to_str().unwrap();
    site.node
        .podhold
        .text(&["report", state])
        .exits(0)
        .says("shop/web-0");
}

#[test]
fn a_full_disk_stops_the_history_and_not_the_tracing() {
    let mut site = Site::new();
    let disk = make_dir(site.node.scratch.join("disk"));
    rustix::mount::mount("disk", &disk, "tmpfs", MountFlags::empty(), c"size=128k").unwrap();
    site.state = disk.join("state");
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    site.await_memo("alive");
    let filler = disk.join("filler");
    fs::write(&filler, vec![0; 128 << 10]).unwrap_err();

    let pod = site.churn(30);
    stream.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
    daemon.await_metric("podhold_history_writable", |writable| writable == 0.0);
    daemon.get("/readyz").is(200, "ok");

    fs::remove_file(&filler).unwrap();
    daemon.await_metric("podhold_history_writable", |writable| writable == 1.0);
    let dropped = daemon
        .get("/metrics")
        .metric("podhold_history_dropped_records_total");
    daemon.stop().complains("has stopped, and tracing goes on");
    let missing = count_missing(site.history().items(), "history");
    assert!(
        missing > 0 && missing as f64 == dropped,
        "{missing} and {dropped}"
    );

    // Nor does it keep a daemon from starting.
    fs::remove_dir_all(&site.state).unwrap();
    fs::write(&filler, vec![0; 256 << 10]).unwrap_err();
    let daemon = site.start(&[]);
    site.stick("web-0", &mut daemon.stream(""));
    daemon.stop().complains("No space left");
}

#[test]
fn a_damaged_history_is_passed_over_and_a_wrong_directory_is_refused() {
    let mut site = Site::new();
    site.start(&[]).stop();
    for name in ["history-00000001.jsonl", "pods.state"] {
        let mut file = fs::File::options()
            .append(true)
            .open(site.state.join(name))
            .unwrap();
        file.write_all(b"\0\0\xff\n{\"schema\":9,\"type\":\"new\"}\n{\"schema\":1,\"ty")
            .unwrap();
    }
    let daemon = site.start(&[]);
    daemon
        .stream("")
        .wait_for(json!({"type": "start", "seq": 2}));
    daemon.stop().complains("passed over 2 lines");

    site.state = make_file(site.node.scratch.join("file"), "");
    run(&mut site.command(&[]))
        .exits(2)
        .complains("--state-dir");
}
