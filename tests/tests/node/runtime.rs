//! What only cgroup v2 and containerd 2 have.

use podhold_tests::skip;
use serde_json::json;
use tracer_core::model::{Cause, CulpritKind, Gate, Risk};
use xtask::lab::layout::IMAGE;

use crate::stage::expected::{at, blocks, delays, process};
use crate::stage::node::{self, Shipper};
use crate::stage::{Pod, ask, on_node, spec};

const IMAGE_VOLUMES: &str = "/run/containerd/io.containerd.grpc.v1.cri/image-volumes";

/// SIGKILL would get through, so the pod only waits for the end of its grace period.
#[test]
fn a_task_is_frozen_under_cgroup_v2() {
    on_node(|| {
        let pod = Pod::start(spec("frozen").grace_seconds(3600));
        let cgroup = pod.cgroup();
        let _freeze = node::stage(
            &format!("echo 1 > {cgroup}/cgroup.freeze"),
            &format!("echo 0 > {cgroup}/cgroup.freeze"),
        );
        node::await_success(&format!("grep -qx 'frozen 1' {cgroup}/cgroup.events"));
        pod.delete();
        pod.await_stop_request();

        let frozen = delays(
            Cause::Unkillable,
            Gate::Containers,
            at(CulpritKind::Cgroup, &cgroup),
        );
        ask("frozen", &pod, frozen.step(Risk::Reversible)).step_frees(&pod);
    });
}

#[test]
fn a_service_holds_an_image_volume() {
    on_node(|| {
        if node::execute("containerd --version").contains(" 1.7.") {
            skip!("containerd 1.7 has no image volumes");
        }
        let image = json!({"image": {"reference": IMAGE, "pullPolicy": "Never"}});
        let pod = Pod::start(spec("image-volume").volume("model", image));
        let mount = node::execute(&format!(
            "findmnt --list --noheadings --output TARGET | grep ^{IMAGE_VOLUMES}/"
        ));
        let shipper = Shipper::start(&mount);
        pod.delete();
        pod.await_repeated("device or resource busy");

        let held = blocks(Cause::Held, Gate::Sandbox, process(shipper.pid))
            .step(Risk::Destroys)
            .with(json!({"path": mount}));
        ask("image-volume", &pod, held).step_frees(&pod);
    });
}
