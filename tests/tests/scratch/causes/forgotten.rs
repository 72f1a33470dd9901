//! Volumes that kubelet never tries to unmount.
//!
//! A pod is overdue only when kubelet has run for longer than its longest back-off, and a process's
//! start cannot be backdated. So these tests take more than two minutes.

use std::path::Path;
use std::thread;

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, Json};
use rustix::io::Errno;
use serde_json::{Value, json};
use tracer_diagnosis::thresholds::OVERDUE;

use super::{Case, assert_mentions, held_by, with};
use crate::stage::{Api, Kubelet, Node, PodObject, make_dir, mounts};

fn not_attempted(secret: &Path) -> Value {
    json!({
        "cause": "not_attempted", "gate": "volumes", "basis": "inferred", "blocking": true,
        "path": secret, "culprit": {"kind": "mount", "path": secret},
    })
}

#[test]
fn a_secret_that_nobody_unmounts() {
    let mut case = Case::on(Node::apart(), Kubelet::start);
    let secret = case.pod.secret("token");
    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod).overdue()]);
    let mut watch = case.node.podhold.watch();
    case.assert_waiting("volumes");
    thread::sleep(OVERDUE);

    // The trace is a witness. A cold start has none until it can read kubelet's log.
    case.await_finding(&mut watch, &not_attempted(&secret));
    case.cold(json!({
        "cause": "unknown", "gate": "volumes", "blocking": true, "culprit": null,
        "step": {"risk": "reads"},
    }));
    case.kubelet.log_to_file(&case.node);
    let finding = case.cold(not_attempted(&secret));
    assert_mentions(&finding, "122");
    case.take_next_step(&finding, &secret);
    assert_eq!(mounts::unmount(&secret), Err(Errno::INVAL));
}

#[test]
fn a_secret_that_is_hidden_in_kubelets_own_mount_namespace() {
    let mut case = Case::on(Node::apart(), Kubelet::start);
    let secret = make_dir(case.pod.volume_path("secret", "token"));
    case.kubelet.log_to_file(&case.node);
    let kubelet = &mut case.kubelet.process;
    kubelet.copy_mount_namespace(Propagation::SharedSlave);
    kubelet.mount_tmpfs(&secret);
    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod).overdue()]);

    let mut holder = Actor::start();
    holder.join_mount_namespace(&case.kubelet.process);
    holder.chdir(&secret);
    case.cold(with(held_by(&holder), json!({"path": secret})));
    drop(holder);

    thread::sleep(OVERDUE);
    let finding = case.cold(not_attempted(&secret));
    finding.assert_matches(json!({"step": {"run_on": "node", "risk": "destroys"}}));
    case.take_next_step(&finding, &secret);
    assert_eq!(case.kubelet.process.unmount(&secret), Err(Errno::INVAL));
}
