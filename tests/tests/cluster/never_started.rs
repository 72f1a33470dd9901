//! Pods that are deleted while they are still being started.

use std::net::{Ipv4Addr, TcpListener};

use podhold_tests::node_plugin::Behaviour;
use podhold_tests::{Json, eventually};
use serde_json::json;
use tracer_core::model::{Cause, CulpritKind, Gate, Risk, State};
use tracer_diagnosis::thresholds::REACTION_TIME;
use xtask::lab::{PodSpec, Service};

use crate::stage::expected::{Expected, at, blocks, named, process};
use crate::stage::{Driver, Pod, Trial, View, node, on_own_node, on_shared_node};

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
    on_own_node(|| {
        let mut trial = Trial::seen_through_api();
        let driver = Driver::csi("hanging");
        driver.behave(Behaviour::PublishHangs);
        let spec =
            PodSpec::named("mounting").volume("data", json!({"csi": {"driver": driver.name}}));
        let pod = Pod::create(spec.grace_seconds(1));
        driver.await_call("NodePublishVolume");
        pod.delete();
        pod.await_condition("delete");
        node::await_repeated(Service::Kubelet, &[&pod.uid, "orphaned pod"]);

        let note = pod.volume("csi", "data").join("vol_data.json");
        let debris = blocks(
            Cause::Undeletable,
            Gate::Volumes,
            at(CulpritKind::File, note),
        );
        let leftover = Expected::Exactly(State::Leftover, vec![debris.step(Risk::Destroys)]);
        for report in trial.ask("A pod is deleted while its CSI mount hangs", &pod, leftover) {
            report["pods"][0].assert_matches(json!({"never_started": true}));
        }
        trial.step_frees(&pod);
    });
}

/// kubelet pulls one image at a time, so this takes a node of its own.
#[test]
fn deleted_while_its_image_pull_hangs() {
    on_own_node(|| {
        let mut trial = Trial::seen_through_api();
        let registry = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        registry.set_nonblocking(true).unwrap();
        let image = format!("{}/app:1", registry.local_addr().unwrap());
        let spec = PodSpec::named("pulling").container("image", json!(image));
        let pod = Pod::create(spec.grace_seconds(1));
        let unanswered = eventually("the pull to begin", || registry.accept().ok());
        pod.delete();
        node::outlast(REACTION_TIME);

        let busy = blocks(
            Cause::PodWorkerBusy,
            Gate::PodWorker,
            named(CulpritKind::Image, &image),
        );
        for report in trial.ask("An image pull hangs", &pod, busy) {
            report["pods"][0].assert_matches(json!({"never_started": true}));
        }

        drop((registry, unanswered));
        trial.sees_go(&pod);
    });
}

#[test]
fn deleted_while_its_poststart_hook_hangs() {
    on_shared_node(|| {
        const HOOK: [&str; 2] = ["sleep", "9007"];
        let mut trial = Trial::seen_through_api();
        let lifecycle = json!({"postStart": {"exec": {"command": HOOK}}});
        let spec = PodSpec::named("warming-up").container("lifecycle", lifecycle);
        let pod = Pod::create(spec.grace_seconds(1));
        let hook = node::await_process(&HOOK);
        pod.delete();
        node::outlast(REACTION_TIME);

        let busy = blocks(Cause::PodWorkerBusy, Gate::PodWorker, process(hook)).saying("postStart");
        trial.ask("A postStart hook hangs", &pod, busy.step(Risk::Destroys));
        trial.step_frees(&pod);
    });
}
