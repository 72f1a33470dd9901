//! Signals that stop no container, and so begin no teardown.

use std::process::Command;

use jiff::Timestamp;
use podhold_tests::{Actor, Json, actor_binary, syscall};
use rustix::process::Signal;
use serde_json::json;

use super::Case;
use crate::stage::{Container, PodCgroup};

/// Checks that the pod goes on running after `signal`, and that its later teardown is timed alone.
fn check_is_no_teardown(signal: impl FnOnce(&mut Container)) {
    let mut case = Case::new();
    case.pod.memory_volume("cache");
    let cgroup = PodCgroup::new(&case.pod);
    let mut container = cgroup.start_container();
    let mut watch = case.node.podhold.watch();
    signal(&mut container);
    case.verdict()
        .assert_matches(json!({"state": "running", "findings": []}));

    // Records are in order, so the signal has been dealt with once this pod's has come.
    let marker = case.node.pod("marker");
    marker.memory_volume("cache");
    case.kubelet.tear_down(&marker);
    watch.wait_for(json!({"type": "teardown", "pod_uid": marker.uid}));
    let deleted_at = Timestamp::now();
    container.process.signal(Signal::TERM);
    container.process.wait_for_exit();
    case.kubelet.remove(&container.cgroup).unwrap();
    case.kubelet.tear_down_volumes(&case.pod).unwrap();
    case.kubelet.remove(&cgroup.dir).unwrap();
    case.kubelet.remove_all(&case.pod.dir).unwrap();

    let teardown = watch.wait_for(json!({"type": "teardown", "pod_uid": case.pod.uid}));
    teardown.assert_matches(json!({"start_marker": "stop_signal", "complete": true}));
    let started_at: Timestamp = teardown["started_at"].text().parse().unwrap();
    assert!(
        started_at >= deleted_at,
        "deleted at {deleted_at}: {teardown}"
    );
    let records = watch.interrupt().records;
    records.assert_none(json!({"type": "finding", "pod_uid": case.pod.uid}));
}

#[test]
fn a_sigterm_to_a_child_process() {
    check_is_no_teardown(|container| {
        let script = r#"echo $$ > "$1/cgroup.procs"; "$0"; true"#;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .arg(actor_binary())
            .arg(&container.cgroup);
        let mut child = Actor::start_with(&mut shell);
        child.signal(Signal::TERM);
        child.wait_for_exit();
    });
}

/// As when somebody asks a JVM for a dump of its threads.
#[test]
fn a_sigquit_that_the_container_survives() {
    check_is_no_teardown(|container| {
        container.process.ignore(Signal::QUIT);
        container.process.signal(Signal::QUIT);
        container.process.must(syscall!(SYS_getpid));
    });
}
