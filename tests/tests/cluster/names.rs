//! Telling which pod a UID is, from the node alone.

use std::fs;
use std::path::Path;

use podhold_tests::{Json, run};
use serde_json::json;
use xtask::lab::PodSpec;
use xtask::lab::layout::{NODE_NAME, STATIC_PODS};

use crate::holders::hold;
use crate::stage::{Pod, View, node, on_shared_node, podhold};

#[test]
fn a_name_outlasts_the_log_directory() {
    on_shared_node(|| {
        let pod = Pod::start(PodSpec::named("forgotten").memory_volume("cache"));
        let _holder = hold(&pod.empty_dir("cache"));
        let watch = View::Node.watch(&[&pod.uid]);
        assert!(pod.log_dir().exists());

        pod.delete();
        // kubelet's garbage collector comes by once a minute.
        node::await_removal(&pod.log_dir());

        let guessed = json!({"state": "stuck", "name": pod.name, "name_guessed": true});
        View::Node.why(&pod).assert_matches(guessed);
        let text = run(&mut podhold(&["why", &pod.name]))
            .exits(1)
            .says(&pod.uid);
        eprintln!("{text}");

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
        let manifest = Path::new(STATIC_PODS).join("static.json");
        // kubelet passes over a hidden file, so it never reads half a manifest.
        let draft = manifest.with_file_name(".static.json");
        fs::write(
            &draft,
            PodSpec::named("static")
                .memory_volume("cache")
                .manifest()
                .to_string(),
        )
        .unwrap();
        fs::rename(draft, &manifest).unwrap();
        let pod = await_mirror(&format!("static-{NODE_NAME}"));

        for view in View::BOTH {
            let verdict = view.why(&pod);
            verdict.assert_matches(pod.identity());
            verdict.assert_matches(json!({"state": "running", "findings": []}));
        }

        let holder = hold(&pod.empty_dir("cache"));
        let held = json!({"cause": "held", "holders": [{"pid": holder.pid()}]});
        let mut watch = View::Node.watch(&[&format!("default/{}", pod.name)]);
        fs::remove_file(manifest).unwrap();
        watch.wait_for(pod.record("finding", held.clone()));
        View::Node.await_match(&pod, json!({"state": "stuck", "findings": [held]}));

        drop(holder);
        pod.await_gone();
        watch.wait_for(pod.record(
            "teardown",
            json!({"namespace": "default", "name": pod.name}),
        ));
    });
}

/// The static pod behind the mirror pod `name`, once it runs.
fn await_mirror(name: &str) -> Pod {
    let mut pod = Pod {
        name: name.to_owned(),
        uid: String::new(),
    };
    pod.await_condition("create");
    pod.await_condition("condition=Ready");
    let metadata = &pod.object()["metadata"];
    pod.uid = metadata["annotations"]["kubernetes.io/config.hash"]
        .text()
        .to_owned();
    assert_ne!(metadata["uid"].text(), pod.uid);
    pod
}
