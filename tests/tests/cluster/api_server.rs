//! Pods that the node has finished with or has not heard about: finalizers, webhooks and outages.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use podhold_tests::{Json, run};
use serde_json::{Value, json};
use tracer_core::model::{Cause, CulpritKind, Gate, Risk, State};
use tracer_diagnosis::thresholds::LIVE_DEBOUNCE;
use xtask::lab::layout::KUBELET_KUBECONFIG;
use xtask::lab::{Action, PodSpec, Service};

use crate::holders::hold;
use crate::stage::expected::{Expected, Finding, blocks, named, process};
use crate::stage::node::{self, kubectl};
use crate::stage::{Pod, Trial, View, on_own_node, on_shared_node};

const FINALIZER: &str = "example.com/keep";
const REMOVE_FINALIZERS: &str = r#"--patch={"metadata": {"finalizers": null}}"#;

fn labelled(name: &str) -> PodSpec {
    PodSpec::named(name).metadata("labels", json!({"app": name}))
}

fn finalized(name: &str) -> PodSpec {
    labelled(name).metadata("finalizers", json!([FINALIZER]))
}

/// kubelet's own DELETE sets the grace period to zero.
fn delete_until_only_the_finalizer_remains(pod: &Pod) {
    pod.delete();
    pod.await_condition("jsonpath={.metadata.deletionGracePeriodSeconds}=0");
    node::outlast(LIVE_DEBOUNCE);
}

/// An admission webhook for one pod that fails closed, and cannot be reached.
struct Webhook {
    name: String,
}

impl Webhook {
    /// Returns once the API server refuses the kubectl command `trial_run` on the pod.
    fn install(pod: &Pod, rule: [&str; 2], client: Value, trial_run: &[&str]) -> Self {
        let (name, [operation, resource]) = (format!("{}.policy.example.com", pod.name), rule);
        let rule = json!({
            "apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource],
        });
        let webhook = json!({
            "name": name, "rules": [rule], "objectSelector": {"matchLabels": {"app": pod.name}},
            "clientConfig": client, "failurePolicy": "Fail", "timeoutSeconds": 1,
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
        });
        node::create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": name}, "webhooks": [webhook],
        }));
        node::poll("the webhook to take effect", || {
            let mut kubectl = Command::new("kubectl");
            kubectl
                .args(trial_run)
                .args(["pod", &pod.name, "--dry-run=server"]);
            run(&mut kubectl).stderr.contains(&name).then_some(())
        });
        Self { name }
    }

    fn rejects_at(&self, gate: Gate) -> Finding {
        blocks(
            Cause::WebhookRejects,
            gate,
            named(CulpritKind::Webhook, &self.name),
        )
    }

    fn remove(self) {
        kubectl(&["delete", "validatingwebhookconfiguration", &self.name]);
    }
}

fn absent_service() -> Value {
    json!({"service": {"namespace": "default", "name": "absent"}})
}

#[test]
fn only_a_finalizer_remains() {
    on_shared_node(|| {
        let mut trial = Trial::seen_through_api();
        let pod = Pod::start(finalized("finalized"));
        delete_until_only_the_finalizer_remains(&pod);

        let finalizer = named(CulpritKind::Finalizer, FINALIZER);
        let kept = blocks(Cause::Finalizer, Gate::Finalizers, finalizer).step(Risk::Destroys);
        trial.ask("A finalizer's controller is gone", &pod, kept);
        View::Node
            .why(&pod)
            .assert_matches(json!({"state": "done", "findings": []}));
        trial.step_frees(&pod);
    });
}

#[test]
fn a_webhook_rejects_the_removal_of_a_finalizer() {
    on_shared_node(|| {
        let mut trial = Trial::seen_from(&[View::Admin]);
        let pod = Pod::start(finalized("unfinalizable"));
        let removal = ["patch", REMOVE_FINALIZERS];
        let webhook = Webhook::install(&pod, ["UPDATE", "pods"], absent_service(), &removal);
        delete_until_only_the_finalizer_remains(&pod);

        let fault = "A dead webhook rejects the removal of a finalizer";
        trial.ask(fault, &pod, webhook.rejects_at(Gate::Finalizers));

        webhook.remove();
        node::poll("the finalizer's removal", || {
            let mut kubectl = Command::new("kubectl");
            (run(kubectl.args(removal).args(["pod", &pod.name])).code == Some(0)).then_some(())
        });
        trial.sees_go(&pod);
    });
}

#[test]
fn a_webhook_rejects_the_last_status() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = Pod::start(labelled("statusless"));
        let update = [
            "patch",
            "--subresource=status",
            r#"--patch={"status": {"message": "x"}}"#,
        ];
        let webhook = Webhook::install(&pod, ["UPDATE", "pods/status"], absent_service(), &update);
        pod.delete();
        pod.await_cgroup_removal();
        node::outlast(LIVE_DEBOUNCE);
        node::await_repeated(
            Service::Kubelet,
            &["Failed to update status", &webhook.name],
        );

        let rejects = webhook.rejects_at(Gate::ApiServer).saying("status");
        trial.ask(
            "A dead webhook rejects kubelet's last status",
            &pod,
            rejects,
        );

        webhook.remove();
        trial.sees_go(&pod);
    });
}

fn assert_rejected_delete_is_blamed(fault: &str, name: &str, client: Value) {
    let mut trial = Trial::seen_on_node();
    // The user's own DELETE has to get through first, so the container waits for the test.
    let script = "until [ -e /gate/open ]; do sleep 0.2; done";
    let pod = Pod::start(
        labelled(name)
            .memory_volume("gate")
            .running(script)
            .grace_seconds(600),
    );
    pod.delete();
    // A second DELETE reaches a webhook only if it shortens the grace period.
    let webhook = Webhook::install(&pod, ["DELETE", "pods"], client, &["delete", "--now"]);
    node::make_file(pod.empty_dir("gate").join("open"));
    node::await_repeated(Service::Kubelet, &["Failed to delete", &webhook.name]);

    trial.ask(
        fault,
        &pod,
        webhook.rejects_at(Gate::ApiServer).saying("DELETE"),
    );

    webhook.remove();
    trial.sees_go(&pod);
}

#[test]
fn a_webhook_rejects_the_final_delete() {
    on_shared_node(|| {
        let fault = "A dead webhook rejects kubelet's DELETE";
        assert_rejected_delete_is_blamed(fault, "undeletable", absent_service());
    });
}

/// No Service shows that this one is down, so only kubelet's log does.
#[test]
fn a_webhook_at_a_url_times_out() {
    on_shared_node(|| {
        let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let client = json!({"url": format!("https://{}", silent.local_addr().unwrap())});
        let fault = "A webhook outside the cluster does not answer for kubelet's DELETE";
        assert_rejected_delete_is_blamed(fault, "unanswered", client);
    });
}

#[test]
fn kubelet_is_cut_off() {
    on_own_node(|| {
        static IS_CUT: AtomicBool = AtomicBool::new(false);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = listener.local_addr().unwrap().to_string();
        node::relay_to_api_server(listener, &IS_CUT);
        let kubeconfig = fs::read_to_string(KUBELET_KUBECONFIG).unwrap();
        fs::write(
            KUBELET_KUBECONFIG,
            kubeconfig.replace(node::API_SERVER, &relay),
        )
        .unwrap();
        node::control(Service::Kubelet, Action::Stop);
        node::control(Service::Kubelet, Action::Start);
        let mut trial = Trial::seen_from(&[View::Admin]);
        let pod = Pod::start(PodSpec::named("unheard").grace_seconds(1));

        IS_CUT.store(true, Ordering::SeqCst);
        pod.delete();
        // Two timers race, so Go words the error as `Client.Timeout` or as `deadline exceeded`.
        node::await_repeated(Service::Kubelet, &["Failed to update lease", &relay]);

        let api_server = json!({"kind": CulpritKind::ApiServer});
        let cut_off = blocks(Cause::ApiUnreachable, Gate::PodWorker, api_server);
        trial.ask(
            "kubelet is cut off from the API server",
            &pod,
            cut_off.saying("not heard"),
        );
        // With kubelet's kubeconfig podhold is cut off too, and cannot know of the deletion.
        let report = run(&mut View::Api.command(&["why", "-o", "json"]))
            .exits(0)
            .json();
        report.assert_matches(json!({"pods": []}));
        let finding = report["node_findings"].only(json!({}));
        finding.assert_matches(json!({"cause": Cause::ApiUnreachable, "blocking": false}));

        IS_CUT.store(false, Ordering::SeqCst);
        trial.sees_go(&pod);
    });
}

#[test]
fn a_force_delete_leaves_a_busy_mount_behind() {
    on_shared_node(|| {
        let mut trial = Trial::seen_through_api();
        let pod = Pod::start(
            PodSpec::named("forced")
                .memory_volume("cache")
                .grace_seconds(2),
        );
        let holder = hold(&pod.empty_dir("cache"));
        kubectl(&["delete", "pod", &pod.name, "--force", "--grace-period=0"]);
        pod.await_volume_errors();

        let held = blocks(Cause::Held, Gate::Volumes, process(holder.pid()))
            .with(json!({"path": pod.empty_dir("cache")}))
            .step(Risk::Destroys);
        let fault = "A pod is deleted by force while its volume is held";
        trial.ask(fault, &pod, Expected::Exactly(State::Leftover, vec![held]));
        let without_api = View::Node.why(&pod);
        without_api["findings"]
            .only(json!({}))
            .assert_matches(json!({"culprit": process(holder.pid())}));
        trial.step_frees(&pod);
    });
}
