//! Containers that do not stop.

use podhold_tests::actor::OldThread;
use podhold_tests::{Actor, Json};
use rustix::process::Signal;
use serde_json::json;

use super::fuse::{fuse_server, hang};
use super::{Case, assert_mentions, process};
use crate::stage::{Api, Hierarchy, Naming, PodCgroup, PodObject};

const GRACE_SECONDS: i64 = 600;

#[test]
fn a_process_that_ignores_sigterm() {
    let mut case = Case::new();
    let cgroup = PodCgroup::new(&case.pod);
    let mut container = cgroup.start_container();
    container.process.ignore_sigterm();
    let object = PodObject::running(&case.pod);
    let api = Api::start(&mut case.node, [object.clone()]);
    let mut watch = case.node.podhold.watch();

    api.put(object.deleted(GRACE_SECONDS));
    container.process.signal(Signal::TERM);

    let expected = json!({
        "cause": "grace_period", "phase": "containers", "gate": "containers", "effect": "delays",
        "culprit": {"kind": "container", "pid": container.process.pid()},
    });
    for finding in [
        case.cold(expected.clone()),
        case.await_finding(&mut watch, &expected),
    ] {
        let seconds_left = finding["grace_left_ns"].number() / 1_000_000_000;
        assert!(
            (GRACE_SECONDS / 2..=GRACE_SECONDS).contains(&seconds_left.cast_signed()),
            "{finding}"
        );
    }
    case.verdict()
        .assert_matches(json!({"state": "tearing_down", "phase": "containers"}));
    let records = watch.interrupt().records;
    records.only(
        json!({"type": "teardown", "pod_uid": case.pod.uid, "start_marker": "delete_request"}),
    );
}

#[test]
fn a_prestop_hook_that_still_runs() {
    const HOOK: [&str; 2] = ["/hooks/drain", "--wait"];
    let mut case = Case::new();
    let cgroup = PodCgroup::new(&case.pod);
    let container = cgroup.start_container();
    let hook = Actor::posing_as(&HOOK);
    container.admit(&hook);
    let object = PodObject::running(&case.pod).with_prestop_hook(&HOOK);
    let _api = Api::start(&mut case.node, [object.deleted(GRACE_SECONDS)]);

    let finding = case.cold_and_live(json!({
        "cause": "prestop_hook", "gate": "pre_stop", "effect": "delays", "culprit": process(&hook),
    }));
    assert_mentions(&finding, "drain");
    let verdict = case.verdict();
    verdict.assert_matches(json!({"state": "tearing_down"}));
    // SIGTERM has not been sent, so nobody ignores it.
    verdict["findings"].assert_none(json!({"cause": "grace_period"}));
}

#[test]
fn a_frozen_pod() {
    let mut case = Case::new();
    let cgroup = PodCgroup::of_kind(&case.pod, Hierarchy::V1Freezer, Naming::Cgroupfs);
    let mut container = cgroup.start_container();
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod).overdue()]);
    cgroup.freeze();
    container.process.signal(Signal::KILL);

    let finding = case.cold_and_live(json!({
        "cause": "unkillable", "phase": "containers", "gate": "containers", "blocking": true,
        "culprit": {"kind": "cgroup", "path": cgroup.dir},
    }));
    assert_mentions(&finding, "frozen");
    case.take_next_step(&finding, &cgroup.dir);
    container.process.wait_for_exit();
}

#[test]
fn a_thread_in_an_uninterruptible_wait() {
    let mut case = Case::new();
    let cgroup = PodCgroup::new(&case.pod);
    let mut container = cgroup.start_container();
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod).overdue()]);
    let mountpoint = case.node.outside("bucket");
    let mut server = fuse_server(&mountpoint);
    container.process.move_to_new_thread(OldThread::Sleeps);
    hang(&mut container.process, &mut server, &mountpoint);
    container.process.signal(Signal::KILL);

    let finding = case.cold_and_live(json!({
        "cause": "unkillable", "gate": "containers", "blocking": true,
        "culprit": {"kind": "file_server", "path": mountpoint},
    }));
    assert_mentions(&finding, &container.process.pid().to_string());
    assert_mentions(&finding, "fuse");
    drop(server);
    container.process.wait_for_exit();
}
