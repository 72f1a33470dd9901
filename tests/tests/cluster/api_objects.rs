//! Pods whose API object and whose remains on the node part ways.

use podhold_tests::Json;
use serde_json::json;
use xtask::lab::PodSpec;

use crate::holders::hold;
use crate::stage::node::kubectl;
use crate::stage::{Deletion, Pod, View, on_shared_node};

#[test]
fn only_a_finalizer_remains() {
    on_shared_node(|| {
        const FINALIZER: &str = "example.com/keep";
        let pod =
            Pod::start(PodSpec::named("finalized").metadata("finalizers", json!([FINALIZER])));

        let mut deletion = Deletion::seen_through_api(&pod);
        for finding in deletion.is_stuck_on(json!({"cause": "finalizer"})) {
            assert!(finding["summary"].text().contains(FINALIZER), "{finding}");
        }
        View::Node
            .why(&pod)
            .assert_matches(json!({"state": "done", "findings": []}));

        kubectl(&[
            "patch",
            "pod",
            &pod.name,
            "--patch",
            r#"{"metadata": {"finalizers": null}}"#,
        ]);
        deletion.finishes();
    });
}

#[test]
fn a_force_delete_leaves_a_busy_mount_behind() {
    on_shared_node(|| {
        let pod = Pod::start(
            PodSpec::named("forced")
                .memory_volume("cache")
                .grace_seconds(2),
        );
        let holder = hold(&pod.empty_dir("cache"));
        let held = json!({"cause": "held", "path": pod.empty_dir("cache"), "holders": [{"pid": holder.pid()}]});
        let mut watch = View::Api.watch(&[&pod.uid]);

        kubectl(&["delete", "pod", &pod.name, "--force", "--grace-period=0"]);
        watch.wait_for(pod.record("finding", held.clone()));
        View::Api.await_match(&pod, json!({"state": "leftover", "findings": [held]}));
        eprintln!("{}", View::Api.why_as_text(&pod));
        View::Node.await_match(&pod, json!({"state": "stuck", "findings": [held]}));

        drop(holder);
        pod.await_gone();
        watch.wait_for(pod.record("teardown", json!({"name": pod.name})));
    });
}
