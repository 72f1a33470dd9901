//! Whole teardowns: their records, their phases, and what only looks like one.

use std::time::Instant;

use jiff::Timestamp;
use podhold_tests::Json;
use rustix::io::Errno;
use rustix::process::Signal;
use serde_json::json;

use super::drain;
use crate::stage::{
    Api, Bundle, Container, Kubelet, Node, PodCgroup, PodObject, RuntimeState, make_file, mounts,
};

#[test]
fn a_healthy_one_gives_one_record_and_no_finding() {
    let node = Node::new();
    let [pod, bystander] = ["web-0", "bystander"].map(|name| node.pod(name));
    pod.sub_path(&pod.memory_volume("cache"));
    pod.sub_path(&pod.disk_volume("scratch"));
    pod.secret("token");
    pod.local_volume("pv", &node.outside("disk"));
    let mut kubelet = Kubelet::start(&node);
    let mut watch = node.podhold.watch_calls();

    let began = Instant::now();
    kubelet.tear_down(&pod);
    let teardown = watch.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
    let at_most = began.elapsed();

    teardown.assert_matches(
        json!({"namespace": "shop", "name": "web-0", "start_marker": "teardown_call"}),
    );
    teardown.assert_matches(json!({"complete": true}));
    let total = teardown["duration_ns"].number();
    assert!(u128::from(total) <= at_most.as_nanos(), "{teardown}");
    assert!(
        (1..=total).contains(&teardown["phases"]["volumes"].number()),
        "{teardown}"
    );

    let records = drain(watch, &bystander).records;
    records.only(json!({"type": "teardown", "pod_uid": pod.uid}));
    records.only(json!({"type": "phase", "volume": "token", "volume_type": "secret"}));
    records.assert_matches(json!([{"error": "EISDIR"}, {"error": "ENOTEMPTY"}]));
    records.assert_none(json!({"type": "finding", "pod_uid": pod.uid}));
}

#[test]
fn an_object_that_outlasts_the_directory_adds_no_second_record() {
    let mut node = Node::new();
    let [pod, bystander] = ["web-0", "bystander"].map(|name| node.pod(name));
    pod.memory_volume("cache");
    let deleted = || PodObject::running(&pod).deleted(0);
    let api = Api::start(&mut node, [deleted(), PodObject::running(&bystander)]);
    let mut kubelet = Kubelet::start(&node);
    let mut watch = node.podhold.watch_calls();

    kubelet.tear_down(&pod);
    let teardown = watch.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
    api.put(deleted().kept_by_finalizer("example.com/keep"));
    let finding = watch.wait_for(json!({"cause": "finalizer", "pod_uid": pod.uid}));
    assert_eq!(
        finding["teardown_started_at"],
        *teardown.field("teardown_started_at")
    );
    api.remove(&pod);
    watch.wait_for(json!({"cause": "finalizer", "cleared": true}));

    let records = drain(watch, &bystander).records;
    records.only(json!({"type": "teardown", "pod_uid": pod.uid}));
}

#[test]
fn every_record_has_the_common_fields() {
    let mut node = Node::new();
    node.podhold.set("--node-name", "worker-7");
    let pod = node.pod("web-0");
    pod.memory_volume("cache");
    let mut watch = node.podhold.watch_calls();
    Kubelet::start(&node).tear_down(&pod);
    watch.wait_for(json!({"type": "teardown"}));

    let records = watch.interrupt().records;
    for record in records.items() {
        record.assert_matches(json!({"schema": 1, "node": "worker-7"}));
        let time = record["time"].text();
        assert!(
            time.ends_with('Z') && time.parse::<Timestamp>().is_ok(),
            "{record}"
        );
    }
    let numbers: Vec<_> = records
        .items()
        .iter()
        .map(|record| record["seq"].number())
        .collect();
    assert!(
        numbers.is_sorted_by(|earlier, later| earlier < later),
        "{numbers:?}"
    );
}

/// What a runtime does to stop a container, the routine second umount included.
fn stop(mut container: Container, bundle: &Bundle, signal: Signal) {
    container.process.signal(signal);
    container.process.wait_for_exit();
    std::fs::remove_dir(&container.cgroup).unwrap();
    assert_eq!(mounts::unmount(&bundle.rootfs), Ok(()));
    assert_eq!(mounts::unmount(&bundle.rootfs), Err(Errno::INVAL));
    std::fs::remove_dir_all(bundle.rootfs.parent().unwrap()).unwrap();
}

#[test]
fn a_deletion_goes_through_every_phase() {
    let mut node = Node::new();
    let runtime = RuntimeState::new(&mut node);
    let pod = node.pod("web-0");
    pod.memory_volume("cache");
    let cgroup = PodCgroup::new(&pod);
    let [sandbox, app] = [(); 2].map(|()| cgroup.start_container());
    let (sandbox_bundle, netns) = runtime.sandbox(&pod, &sandbox);
    let app_bundle = runtime.container(&pod, &app);
    let mut kubelet = Kubelet::start(&node);
    let mut watch = node.podhold.watch();

    stop(app, &app_bundle, Signal::TERM);
    stop(sandbox, &sandbox_bundle, Signal::KILL);
    mounts::unmount(&netns).unwrap();
    kubelet.remove(&netns).unwrap();
    kubelet.tear_down_volumes(&pod).unwrap();
    kubelet.remove(&cgroup.dir).unwrap();
    kubelet.remove_all(&pod.dir).unwrap();

    let teardown = watch.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
    teardown.assert_matches(json!({"start_marker": "stop_signal"}));
    let records = watch.interrupt().records;
    for phase in [
        "containers",
        "rootfs",
        "sandbox",
        "volumes",
        "cgroup",
        "pod_dir",
    ] {
        let record = records
            .only(json!({"type": "phase", "pod_uid": pod.uid, "phase": phase, "volume": null}));
        teardown.assert_matches(json!({"phases": {phase: record["duration_ns"]}}));
        let duration = record["duration_ns"].number();
        assert!(
            (1..=teardown["duration_ns"].number()).contains(&duration),
            "{phase} in {teardown}"
        );
    }
    records.assert_none(json!({"type": "finding", "pod_uid": pod.uid}));
}

#[test]
fn a_container_restart_is_no_teardown() {
    let mut node = Node::new();
    let runtime = RuntimeState::new(&mut node);
    let pod = node.pod("web-0");
    let volume = pod.memory_volume("cache");
    let cgroup = PodCgroup::new(&pod);
    let sandbox = cgroup.start_container();
    runtime.sandbox(&pod, &sandbox);
    let mut kubelet = Kubelet::start(&node);
    let watch = node.podhold.watch_calls();

    // A failed liveness probe, and then a crash.
    for signal in [Signal::TERM, Signal::KILL] {
        let app = cgroup.start_container();
        let bundle = runtime.container(&pod, &app);
        stop(app, &bundle, signal);
        kubelet.remove(&pod.log_file()).unwrap();
        make_file(pod.log_file(), "");
    }
    let _restarted = cgroup.start_container();
    // As kubelet does when it refreshes a secret or a configMap.
    kubelet.remove_all(&volume.join("sub")).unwrap();

    let records = drain(watch, &pod).records;
    for kind in ["teardown", "phase", "finding"] {
        records.assert_none(json!({"type": kind, "pod_uid": pod.uid}));
    }
}

#[test]
fn an_unfinished_one_is_written_when_watch_is_interrupted() {
    let node = Node::new();
    let pod = node.pod("web-0");
    let volume = pod.memory_volume("cache");
    let watch = node.podhold.watch_calls();
    mounts::unmount(&volume).unwrap();
    let records = drain(watch, &pod).records;
    records.only(json!({"type": "teardown", "pod_uid": pod.uid, "complete": false}));
}

#[test]
fn concurrent_ones_are_told_apart() {
    let node = Node::new();
    let mut kubelet = Kubelet::start(&node);
    let mut watch = node.podhold.watch();
    let pods: Vec<_> = (0..10)
        .map(|number| node.pod(&format!("web-{number}")))
        .collect();
    for pod in &pods {
        pod.memory_volume("cache");
        kubelet.tear_down_volumes(pod).unwrap();
    }
    for pod in pods.iter().rev() {
        kubelet.remove_all(&pod.dir).unwrap();
        watch.wait_for(json!({"type": "teardown", "pod_uid": pod.uid, "name": pod.name}));
    }
    assert_eq!(
        watch
            .interrupt()
            .records
            .all(json!({"type": "teardown"}))
            .len(),
        pods.len()
    );
}
