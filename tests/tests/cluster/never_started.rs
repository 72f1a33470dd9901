//! Pods that are deleted before any of their containers ran.

use std::net::{Ipv4Addr, TcpListener};

use podhold_tests::{Json, eventually};
use serde_json::json;
use xtask::lab::{PodSpec, Service};

use crate::stage::{CsiDriver, Deletion, Mounting, Pod, View, node, on_shared_node};

/// kubelet gives up waiting for the volume as soon as the pod is deleted.
#[test]
fn deleted_while_its_secret_is_missing() {
    on_shared_node(|| {
        let pod = Pod::create_unmountable("secretless");
        let mut watch = View::Api.watch(&[&pod.uid]);

        pod.delete();
        pod.await_gone();

        watch.wait_for(pod.record("teardown", json!({"start_marker": "delete_request"})));
        let records = watch.interrupt().records;
        records.assert_none(json!({"type": "finding"}));
    });
}

/// kubelet lets the object go at once, and then fails to remove its own note on the volume.
#[test]
fn deleted_while_a_mount_hangs() {
    on_shared_node(|| {
        const DRIVER: &str = "hanging.csi.example.com";
        let driver = CsiDriver::install(DRIVER, Mounting::Hangs);
        let spec = PodSpec::named("mounting").volume("data", driver.volume());
        let pod = Pod::create(spec.grace_seconds(1));
        let note = pod.volume("csi", "data").join("vol_data.json");
        eventually("the mount to begin", || note.exists().then_some(()));

        pod.delete();
        pod.await_condition("delete");
        node::await_log(Service::Kubelet, &[&pod.uid, "orphaned pod"]);

        let debris = json!({"cause": "undeletable"});
        View::Api.await_match(
            &pod,
            json!({"state": "leftover", "never_started": true, "findings": [debris]}),
        );
        eprintln!("{}", View::Api.why_as_text(&pod));
    });
}

#[test]
fn deleted_while_its_image_pull_hangs() {
    on_shared_node(|| {
        let registry = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        registry.set_nonblocking(true).unwrap();
        let image = format!("{}/app:1", registry.local_addr().unwrap());
        let pod = Pod::create(
            PodSpec::named("pulling")
                .container("image", json!(image))
                .grace_seconds(1),
        );
        let unanswered = eventually("the pull to begin", || registry.accept().ok());

        let mut deletion = Deletion::seen_through_api(&pod);
        deletion.is_stuck_on(json!({"cause": "kubelet_stalled"}));
        View::Api
            .why(&pod)
            .assert_matches(json!({"never_started": true}));

        drop((registry, unanswered));
        deletion.finishes();
    });
}
