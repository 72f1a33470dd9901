//! Pods that share a node: a step for one leaves the others alone, and none can accuse another.

use podhold_tests::Json;
use serde_json::json;
use tracer_core::model::{Cause, CulpritKind, Gate, Risk};
use tracer_diagnosis::thresholds::LIVE_DEBOUNCE;
use xtask::lab::{PodSpec, Service};

use crate::holders::claim_local_volume;
use crate::stage::expected::{at, blocks, delays, named};
use crate::stage::node::{self, kubectl};
use crate::stage::{Pod, Trial, on_own_node};

#[test]
fn a_mount_propagates_into_two_pods_local_volume() {
    on_own_node(|| {
        let mut trial = Trial::seen_on_node();
        let disk = node::host_dir("disk");
        let claim = claim_local_volume("shared", &disk);
        let [pod, reader] = ["web-0", "reader"]
            .map(|name| Pod::start(PodSpec::named(name).volume("data", claim.clone())));
        let archive = node::make_dir(disk.join("archive"));
        node::execute(&[&"mount", &"-t", &"tmpfs", &"archive", &archive]);
        let table = node::make_file(archive.join("table"));
        pod.delete();
        pod.await_volume_errors();

        let nested = pod.volume("local-volume", "shared").join("archive");
        let finding = blocks(
            Cause::NestedMount,
            Gate::Volumes,
            at(CulpritKind::Mount, nested),
        );
        let fault = "The node's mount has propagated into two pods' volume";
        trial.ask(fault, &pod, finding.step(Risk::Destroys));
        trial.step_frees(&pod);
        assert!(table.exists());
        assert!(
            reader
                .volume("local-volume", "shared")
                .join("archive/table")
                .exists()
        );
    });
}

/// kubelet logs a configMap key that is missing as it is, line breaks included.
#[test]
fn a_tenant_adds_lines_to_kubelets_log() {
    on_own_node(|| {
        const TEXT: &str = "TENANT TEXT";
        let mut trial = Trial::seen_through_api();
        let mut spec = PodSpec::named("web-0")
            .running("sleep infinity")
            .manifest()
            .clone();
        spec["spec"]["terminationGracePeriodSeconds"] = json!(600);
        let pod = Pod::of(&node::create(&spec));
        pod.await_condition("condition=Ready");
        pod.delete();
        pod.await_stop_request();

        let error = format!("rpc error: code = Unknown desc = {TEXT}: no such file or directory");
        let error =
            format!("failed to \"KillContainer\" for \"app\" with KillContainerError: {error:?}");
        let lines = (0..6).map(|second| {
            let time = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(second);
            format!(
                "\nE{} {} pod_workers.go:1] \"Error syncing pod, skipping\" err={error:?} pod=\"default/web-0\"",
                time.strftime("%m%d %T%.6f"),
                node::pid_of(Service::Kubelet),
            )
        });
        kubectl(&["create", "configmap", "settings"]);
        let items = json!([{"key": lines.collect::<String>() + "\n", "path": "file"}]);
        let volume = json!({"configMap": {"name": "settings", "items": items}});
        Pod::create(PodSpec::named("tenant").volume("settings", volume));
        node::await_repeated(Service::Kubelet, &[TEXT]);
        node::outlast(LIVE_DEBOUNCE);

        let waiting = delays(
            Cause::GracePeriod,
            Gate::Containers,
            named(CulpritKind::Container, "app"),
        );
        for report in trial.ask("A tenant forges errors about another pod", &pod, waiting) {
            assert!(
                !report["pods"].only(json!({})).to_string().contains(TEXT),
                "{report:#}"
            );
        }
        trial.finish();
    });
}
