//! Other runtimes' trees, static pods, and finding the kubelet root unaided.

use std::os::unix::fs::symlink;

use podhold_tests::{Actor, Json, actor_binary};
use rustix::io::Errno;
use serde_json::json;

use super::{Case, assert_mentions, held_by};
use crate::stage::{
    Api, Confinement, Hierarchy, Naming, PidNamespace, Pod, PodCgroup, PodObject, RuntimeState,
    make_file, mounts, random_hex, random_uid,
};

impl Case {
    fn check_held_volume(&mut self) {
        let mut holder = Actor::start();
        holder.open(self.pod.memory_volume("cache"));
        self.cold_and_traced(held_by(&holder), Errno::BUSY);
    }
}

/// Docker unmounts a rootfs lazily.
#[test]
fn docker() {
    let mut case = Case::new();
    let cgroup = PodCgroup::of_kind(&case.pod, Hierarchy::V1Freezer, Naming::Systemd("docker"));
    let container = cgroup.start_container();
    let bundle = RuntimeState::new(&mut case.node).docker_container(&case.pod, &container);
    case.verdict().assert_matches(json!({"state": "running"}));
    drop(container);
    let mut holder = Actor::start();
    holder.chdir(&bundle.rootfs);
    case.verdict()["findings"].assert_none(json!({"cause": "held"}));
    let holders = case.node.podhold.holders(&case.pod);
    holders.only(json!({"pid": holder.pid(), "blocking": false}));
}

#[test]
fn a_static_pod() {
    let mut case = Case::new();
    case.pod = Pod::new(&case.node, &random_hex(32), "kube-system", "etcd-node").having_run();
    case.check_held_volume();
}

#[test]
fn a_static_pod_whose_manifest_gives_its_own_uid() {
    let mut case = Case::new();
    let uid = format!("my-etcd-{}", random_hex(6));
    case.pod = Pod::new(&case.node, &uid, "kube-system", "etcd-node").having_run();
    case.check_held_volume();
}

/// The API server knows it by its mirror's UID alone.
#[test]
fn a_running_static_pod_is_no_leftover() {
    let mut case = Case::new();
    case.pod = Pod::new(&case.node, &random_hex(32), "kube-system", "etcd-node").having_run();
    case.pod.secret("certs");
    let cgroup = PodCgroup::new(&case.pod);
    let _container = cgroup.start_container();
    let _api = Api::start(
        &mut case.node,
        [PodObject::running(&case.pod).mirrored_as(&random_uid())],
    );
    let by_name = case
        .node
        .podhold
        .json(&["why", "kube-system/etcd-node"])
        .exits(0)
        .json();
    by_name["pods"].only(json!({"uid": case.pod.uid, "state": "running", "findings": []}));
}

#[test]
fn a_symlinked_root() {
    let mut case = Case::new();
    let link = case.node.scratch.join("link");
    symlink(&case.node.root, &link).unwrap();
    case.node.podhold.set("--kubelet-root", link);
    case.check_held_volume();
}

#[test]
fn a_root_that_is_mounted_twice_gives_each_finding_once() {
    let mut case = Case::new();
    mounts::bind(&case.node.root, case.node.outside("stateful"));
    case.check_held_volume();
}

#[test]
fn the_root_is_found_from_kubelets_command_line() {
    check_root_is_found("kubelet", |root| vec![format!("--root-dir={root}")]);
}

#[test]
fn the_root_is_found_when_it_is_a_separate_argument() {
    check_root_is_found("kubelet", |root| vec!["--root-dir".into(), root.into()]);
}

/// In a pid namespace, where the only kubelet to find is the test's.
fn check_root_is_found(program: &str, arguments: impl Fn(&str) -> Vec<String>) {
    let mut case = Case::new();
    case.pod.secret("token");
    // podhold goes by the name of the program's file, which a symlink would not change.
    let file = make_file(case.node.scratch.join("bin").join(program), "");
    let program = mounts::bind(&actor_binary(), file);
    let namespace = PidNamespace::new();
    let _kubelet = Actor::start_with(
        namespace
            .command(&program)
            .args(arguments(case.node.root.to_str().unwrap())),
    );
    case.node.podhold.confinement = Confinement::Inside(namespace);
    case.node.podhold.unset("--kubelet-root");
    assert_mentions(&case.assert_waiting("volumes"), "token");
}
