//! What podhold could not see is never reported as nothing, and what it sees is not taken on trust.

use podhold_tests::{Actor, Json, syscall};
use rustix::process::Signal;
use serde_json::json;

use super::fuse::fuse_server;
use super::{Case, held_by, with};
use crate::stage::{Kubelet, Node, mounts};

#[test]
fn pods_that_cannot_be_listed_give_no_verdict_and_end_no_teardown() {
    let case = Case::new();
    let volume = case.pod.memory_volume("cache");
    let mut holder = Actor::start();
    holder.open(&volume);
    let socket = case.node.scratch.join("podhold.sock");
    let mut command = case.node.podhold.command(&["daemon"]);
    command.arg("--socket").arg(&socket);
    command.arg("--state-dir").arg(case.node.outside("state"));
    let daemon = podhold_tests::Daemon::start(&mut command, &socket);
    let mut stream = daemon.stream("");
    mounts::assert_busy(&volume);
    case.await_finding(&mut stream, &held_by(&holder));

    let pods = case.node.root.join("pods");
    drop(fuse_server(&pods));
    case.node.podhold.text(&["why"]).exits(2);
    let answer = daemon.get("/v1/why").json();
    assert!(
        answer["gaps"].to_string().contains("not connected"),
        "{answer:#}"
    );

    mounts::unmount(&pods).unwrap();
    daemon
        .pod(&case.pod.uid)
        .assert_matches(json!({"findings": [held_by(&holder)]}));
    let history = json!(stream.so_far());
    history.assert_none(json!({"type": "teardown"}));
    history.assert_none(json!({"type": "finding", "cleared": true}));
}

#[test]
fn a_held_volume_is_found_among_more_than_512_mounts() {
    let case = Case::on(Node::alone(), Kubelet::start);
    let volumes = Vec::from_iter((0..600).map(|number| case.pod.secret(&format!("s{number:03}"))));
    let last = volumes.last().unwrap();
    let mut holder = Actor::start();
    holder.chdir(last);
    case.cold(with(
        held_by(&holder),
        json!({"path": last, "blocking": true}),
    ));
}

#[test]
fn a_users_process_that_poses_as_kubelet_does_not_hide_that_kubelet_is_down() {
    let mut case = Case::new();
    case.pod.secret("token");
    case.kubelet.process.signal(Signal::KILL);
    case.kubelet.process.wait_for_exit();
    let root = format!("--root-dir={}", case.node.root.display());
    let mut impostor = Actor::posing_as(&["/usr/bin/kubelet", &root]);
    impostor.must(syscall!(SYS_setresuid, 65534, 65534, 65534));
    case.cold(json!({
        "cause": "kubelet_stalled", "gate": "volumes", "blocking": true,
        "culprit": {"kind": "kubelet", "pid": null},
    }));
}
