//! Pods that nothing on the node holds back.

use podhold_tests::{Json, Running, syscall};
use rustix::io::Errno;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Case, assert_mentions};
use crate::stage::{Api, Cri, Kubelet, Node, Pod, PodCgroup, PodObject, RuntimeState, random_uid};

impl Case {
    fn kill_kubelet(&mut self) {
        self.kubelet.process.signal(Signal::KILL);
        self.kubelet.process.wait_for_exit();
    }
}

fn kubelet_is_down(gate: &str) -> Value {
    json!({
        "cause": "kubelet_stalled", "gate": gate, "blocking": true, "culprit": {"kind": "kubelet"},
    })
}

#[test]
fn a_kubelet_that_is_down() {
    let mut case = Case::new();
    case.pod.secret("token");
    case.assert_waiting("volumes");
    case.kill_kubelet();
    case.cold_and_live(kubelet_is_down("volumes"));
}

#[test]
fn a_pod_deleted_while_kubelet_is_down() {
    let mut case = Case::new();
    let cgroup = PodCgroup::new(&case.pod);
    let _container = cgroup.start_container();
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod).overdue()]);
    case.kill_kubelet();
    // Nobody has signalled the container, so it is not to blame.
    case.cold_and_live(kubelet_is_down("pod_worker"));
}

/// A restart resets every back-off, so kubelet gets its time anew.
#[test]
fn a_kubelet_that_has_just_started_is_waited_for() {
    let mut case = Case::new();
    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod).overdue()]);
    case.assert_waiting("api_server");
}

#[test]
fn a_kubelet_that_only_keeps_opening_a_missing_directory() {
    let mut case = Case::new();
    let volumes = case.pod.dir.join("volumes");
    std::fs::remove_dir(&volumes).unwrap();
    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod).overdue()]);
    // The calls must not pass for progress, so they go on until the finding comes.
    let mut watch =
        Running::start(
            &mut case
                .node
                .podhold
                .command(&["watch", &case.pod.uid, "-o", "json"]),
        );
    watch.provoke_output("kubelet_stalled", || {
        let open = syscall!(SYS_openat, libc::AT_FDCWD, &volumes, libc::O_DIRECTORY);
        assert_eq!(case.kubelet.process.call(open), Err(Errno::NOENT));
    });
}

#[test]
fn only_a_finalizer_remains() {
    let mut case = Case::new();
    let object = PodObject::completed(&case.pod).kept_by_finalizer("example.com/audit");
    let _api = Api::start(&mut case.node, [object]);
    let finding = case.cold_and_live(json!({
        "cause": "finalizer", "gate": "finalizers", "blocking": true,
        "culprit": {"kind": "finalizer", "name": "example.com/audit"},
    }));
    assert_mentions(&finding, "example.com/audit");
}

#[test]
fn a_finalizer_on_a_pod_that_has_left_no_trace_on_the_node() {
    let mut case = Case::new();
    let object = PodObject::completed(&case.pod).kept_by_finalizer("example.com/audit");
    let _api = Api::start(&mut case.node, [object]);
    for directory in [&case.pod.dir, &case.pod.logs] {
        case.kubelet.remove_all(directory).unwrap();
    }
    case.node
        .podhold
        .text(&["why", "shop/web-0"])
        .exits(1)
        .says("example.com/audit");
}

#[test]
fn a_pod_deleted_while_its_image_pull_hangs() {
    let mut case = Case::new();
    case.pod = Pod::new(&case.node, &random_uid(), "shop", "never");
    case.pod.secret("token");
    let cgroup = PodCgroup::new(&case.pod);
    let sandbox = cgroup.start_container();
    let (bundle, _) = RuntimeState::new(&mut case.node).sandbox(&case.pod, &sandbox);
    let cri = Cri::start_logging(&mut case.node, &[bundle.task]);
    let _api = Api::start(&mut case.node, [PodObject::pending(&case.pod).overdue()]);
    // Only the runtime's log shows a pull.
    case.assert_waiting("sandbox");
    cri.log_info(r#"PullImage \"app:latest\""#);
    case.cold_and_live(json!({
        "cause": "pod_worker_busy", "gate": "pod_worker", "basis": "logged", "blocking": true,
        "culprit": {"kind": "image", "name": "app"},
    }));
    case.verdict()
        .assert_matches(json!({"never_started": true}));
}

#[test]
fn a_kubelet_under_another_name_is_not_down() {
    let mut node = Node::new();
    let _runtime = Cri::start(&mut node, &[]);
    let case = Case::on(node, |node| {
        Kubelet::start_as(node, &["/usr/local/bin/k3s", "agent"])
    });
    case.pod.secret("token");
    case.assert_waiting("volumes");
}
