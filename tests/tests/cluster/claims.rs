//! Pods whose DRA claim cannot be unprepared.

use podhold_tests::node_plugin::{Behaviour, REFUSAL};
use serde_json::{Value, json};
use tracer_core::model::{Cause, CulpritKind, Gate};
use xtask::lab::layout::NODE_NAME;
use xtask::lab::{PodSpec, Service};

use crate::stage::expected::{Finding, blocks, named};
use crate::stage::{Driver, Pod, Trial, node, on_shared_node};

/// Does the scheduler's part: allocates a device to a claim of the pod's name, then binds the pod.
fn start_with_claim(name: &str, driver: &Driver) -> Pod {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    node::create(&json!({
        "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim",
        "metadata": {"name": name}, "spec": {"devices": {"requests": [request]}},
    }));
    let pod = Pod::create(
        PodSpec::named(name)
            .memory_volume("cache")
            .spec("nodeName", "".into())
            .spec(
                "resourceClaims",
                json!([{"name": "gpu", "resourceClaimName": name}]),
            )
            .container("resources", json!({"claims": [{"name": "gpu"}]})),
    );
    let device =
        json!({"request": "gpu", "driver": driver.name, "pool": NODE_NAME, "device": name});
    let status = json!({
        "allocation": {"devices": {"results": [device]}},
        "reservedFor": [{"resource": "pods", "name": name, "uid": pod.uid}],
    });
    node::patch_status(&format!("resourceclaim/{name}"), status);
    node::create(&json!({
        "apiVersion": "v1", "kind": "Binding",
        "metadata": {"name": name}, "target": {"kind": "Node", "name": NODE_NAME},
    }));
    pod.await_condition("condition=Ready");
    pod
}

fn delete_until_it_fails(pod: &Pod) {
    pod.delete();
    node::await_repeated(Service::Kubelet, &[&pod.uid, "Error syncing pod"]);
}

fn cannot_unprepare(pod: &Pod, driver: &Driver, culprit: Value) -> Finding {
    let resource = json!({"claim": format!("default/{}", pod.name), "driver": driver.name});
    blocks(Cause::ClaimUnprepare, Gate::Claims, culprit).with(json!({"resource": resource}))
}

#[test]
fn the_driver_is_gone() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let driver = Driver::dra("gone");
        let pod = start_with_claim("claim-without-driver", &driver);
        driver.uninstall();
        delete_until_it_fails(&pod);

        let gone = cannot_unprepare(&pod, &driver, named(CulpritKind::DraDriver, &driver.name));
        trial.ask("A DRA driver is removed before its pods", &pod, gone);

        driver.bring_back();
        trial.sees_go(&pod);
    });
}

#[test]
fn the_driver_answers_with_an_error() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let driver = Driver::dra("failing");
        let pod = start_with_claim("claim-refused", &driver);
        driver.behave(Behaviour::UnprepareFails);
        delete_until_it_fails(&pod);

        let fails = cannot_unprepare(&pod, &driver, driver.culprit()).saying(REFUSAL);
        trial.ask("A DRA driver fails NodeUnprepareResources", &pod, fails);

        driver.behave(Behaviour::Works);
        trial.sees_go(&pod);
    });
}
