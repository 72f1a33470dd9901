//! Telling which pod a UID is, from the node alone.

use std::fs;

use podhold_tests::{Json, run};
use serde_json::json;
use xtask::lab::PodSpec;

use crate::holders::hold;
use crate::stage::{Pod, View, node, on_own_node, on_shared_node};

#[test]
fn a_name_outlasts_the_log_directory() {
    on_own_node(|| {
        let pod = Pod::start(PodSpec::named("forgotten").memory_volume("cache"));
        let _holder = hold(&pod.empty_dir("cache"));
        let watch = View::Node.watch(&[&pod.uid]);
        assert!(pod.log_dir().exists());

        pod.delete();
        // kubelet's garbage collector comes by once a minute.
        node::await_removal(&pod.log_dir());

        let without_logs =
            |arguments: &[&str]| run(View::Node.command(arguments).arg("--no-logs")).exits(1);
        let guessed = json!({"state": "stuck", "name": pod.name, "name_guessed": true});
        let as_json = ["why", &pod.uid, "-o", "json"];
        without_logs(&as_json[..]).json()["pods"].only(guessed);
        without_logs(&["why", &pod.name]).says(&pod.uid);

        let known = View::Api.why(&pod);
        known.assert_matches(pod.identity());
        known.assert_matches(json!({"name_guessed": null}));

        let unfinished = json!({"namespace": "default", "name": pod.name, "complete": false});
        watch
            .interrupt()
            .records
            .only(pod.record("teardown", unfinished));
    });
}

#[test]
fn a_static_pod_goes_by_its_uid_on_the_node() {
    on_shared_node(|| {
        let (pod, manifest) = Pod::start_static(PodSpec::named("static").memory_volume("cache"));

        for view in View::BOTH {
            let verdict = view.why(&pod);
            verdict.assert_matches(pod.identity());
            verdict.assert_matches(json!({"state": "running", "findings": []}));
        }

        let holder = hold(&pod.empty_dir("cache"));
        let held = json!({"cause": "held", "holders": [{"pid": holder.pid()}]});
        let mut watch = View::Node.watch(&[&format!("default/{}", pod.name)]);
        fs::remove_file(manifest).unwrap();
        pod.await_volume_errors();
        let verdict = View::Node.why(&pod);
        verdict.assert_matches(json!({"state": "stuck"}));
        verdict["findings"]
            .only(json!({}))
            .assert_matches(held.clone());
        watch.wait_for(pod.record("finding", held));

        drop(holder);
        pod.await_gone();
        watch.wait_for(pod.record(
            "teardown",
            json!({"namespace": "default", "name": pod.name}),
        ));
    });
}
