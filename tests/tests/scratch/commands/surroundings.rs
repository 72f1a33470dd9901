//! Machines on which podhold cannot do its job: exit status 2, with the remedy.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use podhold_tests::{Json, Outcome, podhold_binary};
use serde_json::json;

use super::Stuck;
use crate::stage::{Confinement, PidNamespace, make_file, mounts};

/// `doctor` reports on standard output, the others on standard error.
#[track_caller]
fn assert_fails_with_remedy(outcome: Outcome, remedy: &str) {
    println!("{outcome}");
    let said = outcome.stdout.contains(remedy) || outcome.stderr.contains(remedy);
    assert!(
        said && !outcome.stderr.contains("panicked"),
        "expected {remedy:?}\n{outcome}"
    );
    outcome.exits(2);
}

#[test]
fn no_privilege() {
    let mut stuck = Stuck::new();
    // As kubelet makes it.
    fs::set_permissions(stuck.node.root.join("pods"), Permissions::from_mode(0o750)).unwrap();
    let binary = mounts::bind(
        &podhold_binary(),
        make_file(stuck.node.scratch.join("podhold"), ""),
    );
    stuck.node.podhold.confinement = Confinement::Unprivileged { binary };
    for command in ["why", "holders", "watch", "doctor", "demo"] {
        assert_fails_with_remedy(stuck.node.podhold.text(&[command]), "sudo");
    }
}

#[test]
fn root_without_the_capabilities_to_trace() {
    let mut stuck = Stuck::new();
    stuck.node.podhold.confinement = Confinement::WithoutBpf;
    assert_fails_with_remedy(stuck.node.podhold.text(&["watch"]), "CAP_");
}

#[test]
fn no_btf() {
    let stuck = Stuck::new();
    mounts::tmpfs("/sys/kernel/btf");
    for command in ["watch", "doctor", "demo"] {
        assert_fails_with_remedy(stuck.node.podhold.text(&[command]), "CONFIG_DEBUG_INFO_BTF");
    }
    let verdict = stuck.node.podhold.why(&stuck.pod);
    verdict["findings"].only(json!({"cause": "held", "holders": [{"pid": stuck.holder.pid()}]}));
    assert!(verdict["gaps"].to_string().contains("BTF"), "{verdict:#}");
}

#[test]
fn a_kubelet_root_that_is_not_one() {
    let mut stuck = Stuck::new();
    for root in [
        stuck.node.scratch.join("absent"),
        stuck.node.outside("empty"),
        stuck.pod.log_file(),
    ] {
        stuck.node.podhold.set("--kubelet-root", &root);
        for command in ["why", "holders", "watch"] {
            let outcome = stuck
                .node
                .podhold
                .text(&[command])
                .complains(root.to_str().unwrap());
            assert_fails_with_remedy(outcome, "--kubelet-root");
        }
    }
}

#[test]
fn no_kubelet_root_to_be_found() {
    let mut stuck = Stuck::new();
    // So that no real kubelet is in sight.
    stuck.node.podhold.confinement = Confinement::Inside(PidNamespace::new());
    stuck.node.podhold.unset("--kubelet-root");
    assert_fails_with_remedy(stuck.node.podhold.text(&["why"]), "--kubelet-root");
}
