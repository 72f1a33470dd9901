//! However large the pods are, podhold stays within its memory and gives the same answer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use podhold_tests::cri::Task;
use podhold_tests::{Daemon, Json, run};
use serde_json::{Value, json};

use crate::stage::{
    Api, Cri, Kubelet, NODE_NAME, Node, Pod, PodObject, make_file, random_hex, random_uid,
};

/// Of what large objects may add to a peak. The binary itself is far larger here than in a release.
const ALLOWED_KB: u64 = 24 << 10;
const FINALIZER: &str = "example.com/backup";
const SIZE: usize = 1_200_000;

/// Each way for a pod to be large, with how many such pods there are.
fn large_fields() -> Vec<(usize, &'static str, Value)> {
    let text = "x".repeat(SIZE);
    let numbered = |count| (0..count).map(|index: usize| format!("a.io/n{index}"));
    let hooked =
        |command| json!({"name": "a", "lifecycle": {"preStop": {"exec": {"command": command}}}});
    let script = json!(["sh", "-c", text[..120_000]]);
    let containers = numbered(30_000).map(|name| json!({"name": name}));
    let owners = json!([{"kind": text, "name": text, "controller": true}]);
    vec![
        (25, "/spec/containers", json!([{"env": [{"value": text}]}])),
        (25, "/spec/containers", json!(vec![hooked(script); 10])),
        (
            30,
            "/spec/containers",
            json!(vec![json!({"image": text[..120_000]}); 10]),
        ),
        (
            2,
            "/spec/containers",
            json!([hooked(json!(vec!["x"; 300_000]))]),
        ),
        (6, "/spec/initContainers", containers.collect()),
        (
            2,
            "/metadata/labels",
            numbered(60_000).map(|key| (key, "")).collect(),
        ),
        (2, "/metadata/finalizers", numbered(60_000).collect()),
        (2, "/metadata/ownerReferences", owners),
        (
            2,
            "/metadata/managedFields",
            json!([{"fieldsV1": {text: {}}}]),
        ),
    ]
}

fn large_pods() -> impl Iterator<Item = PodObject> {
    large_fields().into_iter().flat_map(|(count, path, value)| {
        (0..count).map(move |_| PodObject::refused().with(path, value.clone()))
    })
}

/// A pod that only the API server's list shows to be stuck.
fn finalized(node: &Node) -> (Pod, PodObject) {
    let pod = node.pod("web-0");
    fs::remove_dir_all(&pod.dir).unwrap();
    let object = PodObject::completed(&pod).kept_by_finalizer(FINALIZER);
    (pod, object)
}

/// The answer, and the peak of resident memory in kB.
fn measured(node: &Node, command: &Command) -> (String, u64) {
    let peak = node.scratch.join("peak");
    let mut time = Command::new("/usr/bin/time");
    time.env_clear()
        .args(["--quiet", "--format=%M", "--output"]);
    time.arg(&peak).arg(command.get_program());
    time.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let answer = run(time.args(command.get_args())).stdout;
    let peak = fs::read_to_string(peak).unwrap();
    (answer, peak.trim().parse().unwrap())
}

fn why(node: &Node) -> (Value, u64) {
    let arguments = ["why", "-o", "json", "--request-timeout", "60s"];
    let (answer, peak) = measured(node, &node.podhold.command(&arguments));
    (answer.parse().unwrap(), peak)
}

fn peak_of(daemon: &Daemon) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.process.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    peak.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

#[track_caller]
fn assert_bounded(before: u64, after: u64) {
    println!("the peak went from {before} to {after} kB");
    assert!(after < before + ALLOWED_KB);
}

#[test]
fn a_list_of_large_pods() {
    let mut node = Node::apart();
    let _kubelet = Kubelet::start(&node);
    let (pod, object) = finalized(&node);
    let api = Api::start(&mut node, [object]);
    let (_, before) = why(&node);
    large_pods().for_each(|object| api.put(object));
    let (answer, after) = why(&node);
    let verdict = answer["pods"].only(json!({"uid": pod.uid}));
    verdict.assert_matches(json!({"findings": [{"culprit": {"name": FINALIZER}}]}));
    assert_bounded(before, after);
}

#[test]
fn large_pods_that_come_while_the_daemon_watches() {
    let mut node = Node::apart();
    let _kubelet = Kubelet::start(&node);
    let api = Api::start(&mut node, []);
    let socket = node.scratch.join("sock");
    node.podhold.set("--socket", &socket);
    let mut command = node.podhold.command(&["daemon"]);
    let daemon = Daemon::start(
        command.arg("--state-dir").arg(node.scratch.join("state")),
        &socket,
    );
    let (before, mut stream) = (peak_of(&daemon), daemon.stream(""));
    large_pods().for_each(|object| api.put(object));
    let (pod, object) = finalized(&node);
    api.put(object);
    stream.wait_for(json!({"type": "finding", "pod_uid": pod.uid, "cause": "finalizer"}));
    assert_bounded(before, peak_of(&daemon));
}

#[test]
fn a_list_that_is_none_is_a_gap_and_not_an_empty_node() {
    let mut node = Node::new();
    let api = Api::start(&mut node, []);
    api.answer("/pods", 200, json!({"kind": "Pod"}));
    node.podhold
        .text(&["why"])
        .says("its answer cannot be read");
}

/// kubelet copies each preStop hook into the runtime's list, which may have 16 MB.
#[test]
fn large_answers_of_the_runtime() {
    let mut node = Node::apart();
    let _kubelet = Kubelet::start(&node);
    let pod = node.pod("web-0");
    let (_, before) = why(&node);
    let hook = json!({"exec": {"command": ["sh", "-c", "x".repeat(SIZE)]}}).to_string();
    let task = |_| Task {
        id: random_hex(64),
        sandbox_id: "0".repeat(64),
        pod: pod.identity(),
        pid: None,
        spec: json!({"annotations": {"io.kubernetes.container.preStopHandler": hook}}),
    };
    let _cri = Cri::start(&mut node, &Vec::from_iter((0..12).map(task)));
    let (_, after) = why(&node);
    let doctor = node.podhold.text(&["doctor", "--request-timeout", "60s"]);
    doctor.says("runs 0 pods");
    assert_bounded(before, after);
}

#[test]
fn the_plugin_reads_kubectls_list_as_it_comes() {
    let node = Node::apart();
    let list = node.scratch.join("pods.json");
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in\n*selector*) echo '{{\"items\": []}}' ;;\n*) cat {} ;;\nesac\n",
        list.display()
    );
    let kubectl = make_file(node.scratch.join("kubectl"), script);
    fs::set_permissions(&kubectl, fs::Permissions::from_mode(0o755)).unwrap();
    let mut plugin = Command::new(podhold_tests::plugin_binary());
    plugin
        .env("KUBECTL_PATH", kubectl)
        .env("PATH", "/usr/bin:/bin");
    plugin.args(["why", "-A"]);
    let peak_with = |text: String| {
        let pods = (0..40).map(|_| {
            let metadata =
                json!({"uid": random_uid(), "annotations": {"a": text[..text.len() / 5]}});
            let hook = json!({"preStop": {"exec": {"command": ["sh", text]}}});
            let spec = json!({"nodeName": NODE_NAME, "containers": [{"lifecycle": hook}]});
            json!({"metadata": metadata, "spec": spec})
        });
        fs::write(&list, json!({"items": Value::from_iter(pods)}).to_string()).unwrap();
        let (answer, peak) = measured(&node, &plugin);
        assert!(!answer.is_empty());
        peak
    };
    assert_bounded(peak_with(String::new()), peak_with("x".repeat(SIZE)));
}
