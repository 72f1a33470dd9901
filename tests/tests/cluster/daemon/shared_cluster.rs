//! The chart under GKE's and OpenShift's admission rules, and what a tenant can read and do.

use std::process::Command;

use podhold_tests::{Daemon, Json, run};
use serde_json::{Value, json};
use xtask::deploy;
use xtask::lab::PodSpec;
use xtask::lab::layout::{KUBECONFIG, NODE_NAME};

use super::{await_event, hold_and_delete};
use crate::stage::node::{self, kubectl};
use crate::stage::{Pod, on_own_node, podhold};

fn install(values: &str) {
    let mut helm = Command::new(deploy::helm().unwrap());
    helm.args([
        "upgrade",
        "--install",
        "--create-namespace",
        "--namespace=podhold",
    ]);
    run(helm.args(["--set", values, "podhold"]).arg(deploy::chart())).exits(0);
}

fn listed(kind: &str) -> String {
    kubectl(&["get", kind, "--namespace=podhold", "--output=json"])
}

/// Asks what OpenShift's admission plugin asks before it lets a pod use these constraints.
fn may_use(constraints: &str, account: &str, namespace: &str) -> bool {
    let review = node::create(&json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
        "spec": {
            "user": format!("system:serviceaccount:podhold:{account}"),
            "resourceAttributes": {
                "verb": "use", "group": "security.openshift.io", "namespace": namespace,
                "resource": "securitycontextconstraints", "name": constraints,
            },
        },
    }));
    review["status"].field("allowed") == true
}

/// The lab's API server limits the system priority classes as GKE's does.
#[test]
fn the_chart_brings_what_gke_and_openshift_ask_for() {
    on_own_node(|| {
        install("admission.resourceQuota=false,admission.securityContextConstraints=");
        node::poll("the DaemonSet's pod to be refused", || {
            let refusal = "insufficient quota to match these scopes";
            listed("events").contains(refusal).then_some(())
        });
        assert!(!may_use("privileged", "podhold", "podhold"));

        install("logLevel=info,admission.resourceQuota=true");
        node::poll("the DaemonSet's pod", || {
            let pods: Value = listed("pods").parse().unwrap();
            let critical = json!({"spec": {"priorityClassName": "system-node-critical"}});
            (!pods["items"].all(critical).is_empty()).then_some(())
        });
        assert!(may_use("privileged", "podhold", "podhold"));
        assert!(!may_use("privileged", "podhold", "default"));
        assert!(!may_use("privileged", "podhold-reader", "podhold"));
        assert!(!may_use("hostaccess", "podhold", "podhold"));
    });
}

#[test]
fn a_tenant_neither_reads_of_the_node_nor_takes_over_anothers_entry() {
    on_own_node(|| {
        let pod = Pod::start(PodSpec::named("web-0").memory_volume("cache"));
        let mut command = podhold(&["daemon", "--kubeconfig", KUBECONFIG]);
        let daemon = Daemon::start(&mut command, "/run/podhold/podhold.sock".as_ref());
        let mut stream = daemon.stream("");
        let holder = hold_and_delete(&pod);
        let event = await_event(&pod);
        assert!(
            event.contains("because of a process on the node"),
            "{event}"
        );
        assert!(
            event.ends_with("kubectl podhold why web-0 -n default"),
            "{event}"
        );
        let pid = format!("pid {}", holder.pid());
        for secret in ["log-shipper", "/var/lib", &pid] {
            assert!(!event.contains(secret), "{event}");
        }

        let node_uid = kubectl(&[
            "get",
            "node",
            NODE_NAME,
            "--output=jsonpath={.metadata.uid}",
        ]);
        let owner = json!({
            "apiVersion": "v1", "kind": "Node", "name": NODE_NAME, "uid": node_uid.trim(),
            "controller": true,
        });
        let impostor = Pod::create(
            PodSpec::named("impostor")
                .metadata(
                    "annotations",
                    json!({"kubernetes.io/config.mirror": pod.uid}),
                )
                .metadata("ownerReferences", json!([owner]))
                .metadata("finalizers", json!(["example.com/stay"]))
                .spec("automountServiceAccountToken", json!(false)),
        );
        kubectl(&["delete", "pod", "impostor", "--force", "--wait=false"]);
        stream.wait_for(json!({"pod_uid": impostor.uid, "cause": "finalizer"}));
        let held = json!({"cause": "held", "culprit": {"pid": holder.pid()}});
        daemon
            .pod(&pod.uid)
            .assert_matches(json!({"name": "web-0", "state": "stuck", "findings": [held]}));
    });
}
