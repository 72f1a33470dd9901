//! Teardowns in which nothing is wrong.

use podhold_tests::{Json, run};
use serde_json::{Value, json};
use xtask::lab::PodSpec;

use crate::stage::node::{self, kubectl};
use crate::stage::{Pod, View, on_idle_machine, podhold};

const PHASES: [&str; 6] = [
    "containers",
    "rootfs",
    "sandbox",
    "volumes",
    "cgroup",
    "pod_dir",
];

/// Panics unless `teardown` is finished, and has every phase within its total.
#[track_caller]
pub fn assert_whole(teardown: &Value) {
    teardown.assert_matches(json!({"complete": true}));
    for phase in PHASES {
        let duration = teardown["phases"][phase].as_u64();
        let fits = duration.is_some_and(|duration| duration <= teardown["duration_ns"].number());
        assert!(fits, "phase {phase} in {teardown}");
    }
}

fn pod_with_every_volume(name: &str) -> PodSpec {
    PodSpec::named(name)
        .memory_volume("memory")
        .disk_volume("disk")
        .mount(json!({"name": "disk", "mountPath": "/part", "subPath": "part"}))
        .volume("secret", json!({"secret": {"secretName": "settings"}}))
        .volume("config", json!({"configMap": {"name": "settings"}}))
        .volume(
            "host",
            json!({"hostPath": {"path": node::host_dir("shared")}}),
        )
}

#[test]
fn twenty_deletions_give_twenty_teardowns_and_no_finding() {
    on_idle_machine(|| {
        let watches = View::BOTH.map(|view| view.watch(&[]));
        kubectl(&[
            "create",
            "secret",
            "generic",
            "settings",
            "--from-literal=key=value",
        ]);
        kubectl(&[
            "create",
            "configmap",
            "settings",
            "--from-literal=key=value",
        ]);
        let specs = (0..20).map(|index| pod_with_every_volume(&format!("healthy-{index}")));
        let pods: Vec<_> = specs.map(Pod::create).collect();
        for pod in &pods {
            pod.await_condition("condition=Ready");
        }

        pods.iter().for_each(|pod| pod.delete());
        pods.iter().for_each(Pod::await_gone);

        for (mut watch, start_marker) in watches.into_iter().zip(["delete_request", "stop_signal"])
        {
            for pod in &pods {
                let teardown = watch.wait_for(pod.record("teardown", json!({})));
                teardown.assert_matches(
                    json!({"namespace": "default", "name": pod.name, "start_marker": start_marker}),
                );
                assert_whole(&teardown);
            }
            let records = watch.interrupt().records;
            assert_eq!(records.all(json!({"type": "teardown"})).len(), pods.len());
            for unwanted in ["finding", "loss"] {
                records.assert_none(json!({"type": unwanted}));
            }
        }
        run(&mut podhold(&["why", "-o", "json"]))
            .exits(0)
            .json()
            .assert_matches(json!({"pods": []}));
    });
}
