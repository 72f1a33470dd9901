//! What resembles a deletion on the node, and is none.

use podhold_tests::{Json, Watch};
use serde_json::json;
use xtask::lab::PodSpec;

use crate::stage::{Pod, View, node, on_shared_node};

/// Starts a pod whose container, once the test says so, runs `then`.
fn start_gated(spec: PodSpec, then: &str) -> Pod {
    let script = format!("until [ -e /gate/open ]; do sleep 0.2; done; {then}");
    Pod::start(spec.memory_volume("gate").running(&script))
}

/// Watches in both views from before the pod gets going.
fn watch_and_open_gate(pod: &Pod) -> [Watch; 2] {
    let watches = View::BOTH.map(|view| view.watch(&[&pod.uid]));
    node::make_file(pod.empty_dir("gate").join("open"));
    watches
}

#[track_caller]
fn assert_counts_as_running(pod: &Pod) {
    for view in View::BOTH {
        view.why(pod)
            .assert_matches(json!({"state": "running", "findings": []}));
    }
}

#[track_caller]
fn assert_nothing_recorded(pod: &Pod, watches: impl IntoIterator<Item = Watch>) {
    for watch in watches {
        let records = watch.interrupt().records;
        records.assert_none(json!({"pod_uid": pod.uid}));
    }
}

/// For a pod that has ended without being deleted.
#[track_caller]
fn assert_teardown_ends_with_the_cgroup(pod: &Pod, watches: [Watch; 2]) {
    for mut watch in watches {
        let teardown = watch.wait_for(pod.record("teardown", json!({"name": pod.name})));
        teardown.assert_matches(json!({"complete": true}));
        assert!(teardown["phases"]["cgroup"].is_u64(), "{teardown}");
        let phases = teardown["phases"].as_object().unwrap();
        assert!(!phases.contains_key("pod_dir"), "{teardown}");
        let records = watch.interrupt().records;
        records.only(pod.record("teardown", json!({})));
        records.assert_none(pod.record("finding", json!({"blocking": true})));
    }
    assert!(pod.cgroups().is_empty() && pod.dir().exists());
    for view in View::BOTH {
        view.why(pod)
            .assert_matches(json!({"state": "done", "findings": []}));
    }
}

#[test]
fn a_running_pod_is_not_stuck() {
    on_shared_node(|| {
        let part = json!({"name": "cache", "mountPath": "/part", "subPath": "part"});
        let spec = PodSpec::named("busy").memory_volume("cache").mount(part);
        // Its own use of its volumes is nothing that would block it.
        let pod = Pod::start(spec.running("cd /part && exec sleep infinity > /cache/out"));
        assert_counts_as_running(&pod);
    });
}

#[test]
fn a_crash_loop_is_no_teardown() {
    on_shared_node(|| {
        let pod = start_gated(PodSpec::named("crashing"), "exit 1");
        let watches = watch_and_open_gate(&pod);

        pod.await_status("containerStatuses[0].restartCount", "1");
        assert_counts_as_running(&pod);
        // The back-off before this one outlasts every delay after which watch infers something.
        pod.await_status("containerStatuses[0].restartCount", "2");
        assert_nothing_recorded(&pod, watches);
    });
}

#[test]
fn a_liveness_restart_is_no_teardown() {
    on_shared_node(|| {
        let probe = json!({
            "exec": {"command": ["sh", "-c", "! rm /gate/open"]},
            "periodSeconds": 1,
            "timeoutSeconds": 30,
            "failureThreshold": 1,
        });
        // It sits out its grace period, just as a deleted pod that ignores SIGTERM does.
        let spec = PodSpec::named("unhealthy")
            .memory_volume("gate")
            .running("exec sleep infinity");
        let pod = Pod::start(spec.grace_seconds(8).container("livenessProbe", probe));
        let [with_api, on_node] = watch_and_open_gate(&pod);

        pod.await_status("containerStatuses[0].restartCount", "1");
        assert_counts_as_running(&pod);
        assert_nothing_recorded(&pod, [with_api]);
        // The node alone cannot tell until the container is back, so it notes the wait.
        for record in on_node.interrupt().records.all(json!({"pod_uid": pod.uid})) {
            record.assert_matches(json!({"cause": "grace_period", "blocking": false}));
        }
    });
}

#[test]
fn a_completed_pods_teardown_ends_with_its_cgroup() {
    on_shared_node(|| {
        let pod = start_gated(
            PodSpec::named("job").spec("restartPolicy", json!("Never")),
            "exit 0",
        );
        let watches = watch_and_open_gate(&pod);

        pod.await_status("phase", "Succeeded");
        assert_teardown_ends_with_the_cgroup(&pod, watches);
    });
}

#[test]
fn an_evicted_pods_teardown_ends_with_its_cgroup() {
    on_shared_node(|| {
        let spec =
            PodSpec::named("greedy").volume("small", json!({"emptyDir": {"sizeLimit": "1Mi"}}));
        // If it exited with 0, kubelet could call it Succeeded and drop the reason.
        let overflow =
            "head -c 2000000 /dev/zero > /small/big; trap 'exit 1' TERM; sleep infinity & wait";
        let pod = start_gated(spec, overflow);
        let watches = watch_and_open_gate(&pod);

        pod.await_status("reason", "Evicted");
        assert_teardown_ends_with_the_cgroup(&pod, watches);
    });
}
