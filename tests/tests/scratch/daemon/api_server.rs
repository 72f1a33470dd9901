//! The daemon and the API server: credentials, outages and Events.

use podhold_tests::{Daemon, Json, eventually};
use serde_json::json;

use super::Site;
use crate::stage::{Api, Kubelet, PodObject, make_file};

fn gaps(daemon: &Daemon) -> String {
    daemon.get("/v1/pods").json().field("gaps").to_string()
}

#[test]
fn an_outage_is_a_gap_that_clears_no_finding_and_a_fresh_list_ends_it() {
    let mut site = Site::new();
    let pod = site.node.pod("web-0");
    std::fs::remove_dir_all(&pod.dir).unwrap();
    let object = PodObject::completed(&pod).kept_by_finalizer("example.com/backup");
    let api = Api::start(&mut site.node, [object]);
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let finding = stream.wait_for(json!({"type": "finding", "cause": "finalizer"}));

    api.set_down(true);
    eventually("the gap", || {
        gaps(&daemon).contains("etcd has no leader").then_some(())
    });
    daemon
        .pod(&pod.uid)
        .assert_matches(json!({"findings": [{"cause": "finalizer"}]}));

    api.remove(&pod);
    api.set_down(false);
    stream.wait_for(json!({"id": finding["id"], "cleared": true}));
    assert!(!gaps(&daemon).contains("API server"));
}

#[test]
fn it_takes_the_kubeconfig_of_a_kubelet_that_starts_later() {
    let mut site = Site::new();
    let api = Api::start(&mut site.node, []);
    site.node.podhold.unset("--kubeconfig");
    let daemon = site.start(&[]);
    daemon
        .get("/v1/info")
        .json()
        .assert_matches(json!({"api_server": false}));

    let kubeconfig = api.kubeconfig(json!({"token": "of-kubelet"}));
    let kubeconfig = make_file(site.node.scratch.join("kubelet.conf"), kubeconfig);
    drop(site.kubelet);
    std::fs::remove_file(site.node.root.join("pod-resources/kubelet.sock")).unwrap();
    let command_line = [
        "/usr/bin/kubelet",
        &format!("--root-dir={}", site.node.root.display()),
        &format!("--kubeconfig={}", kubeconfig.display()),
    ];
    site.kubelet = Kubelet::start_as(&site.node, &command_line);
    eventually("the first list", || {
        (!gaps(&daemon).contains("API server")).then_some(())
    });
    let podhold = &site.node.podhold;
    podhold.text(&["why"]).exits(0).says("kubelet.conf");

    let outcome = podhold.text(&["why", "--no-kubelet-kubeconfig"]);
    outcome
        .complains("uses kubelet's kubeconfig")
        .says("pass --kubeconfig");
}

#[test]
fn a_kubeconfig_that_cannot_be_read_is_an_error_also_when_the_daemon_answers() {
    let mut site = Site::new();
    let api = Api::start(&mut site.node, []);
    let _daemon = site.start(&[]);
    site.node.podhold.text(&["why"]).exits(0);
    let absent = site.node.scratch.join("absent");
    let without_key = json!({"client-certificate": absent, "client-key": absent});
    let without_key = make_file(
        site.node.scratch.join("keyless"),
        api.kubeconfig(without_key),
    );
    for kubeconfig in [absent, without_key] {
        site.node.podhold.set("--kubeconfig", &kubeconfig);
        for command in ["why", "watch"] {
            let outcome = site.node.podhold.text(&[command]);
            outcome.exits(2).complains(kubeconfig.to_str().unwrap());
        }
    }
}

#[test]
fn a_stuck_pod_gets_an_event_and_one_in_its_grace_period_gets_none() {
    let mut site = Site::new();
    let api = Api::start(&mut site.node, []);
    let daemon = site.start(&[]);
    let waiting = site.node.pod("waiting");
    let cgroup = crate::stage::PodCgroup::new(&waiting);
    let _container = cgroup.start_container();
    api.put(PodObject::running(&waiting).deleted(3600));
    let verdict = eventually("the deletion", || {
        Some(daemon.pod(&waiting.uid)).filter(|pod| *pod.field("state") != "running")
    });
    verdict.assert_matches(json!({"findings": [{"blocking": false}]}));

    let stuck = site.stick("web-0", &mut daemon.stream(""));
    daemon.await_metric("podhold_kubernetes_events_total", |posted| posted > 0.0);
    for request in api.requests("/events") {
        assert_eq!(
            (&*request.method, &*request.path),
            ("POST", "/api/v1/namespaces/shop/events")
        );
        request.body.assert_matches(json!({
            "type": "Warning", "reason": "TeardownStuck", "count": 1,
            "involvedObject": {"kind": "Pod", "name": "web-0", "uid": stuck.pod.uid},
        }));
        assert_eq!(
            request.body["message"].text().replace(", EBUSY", ""),
            "The pod is stuck waiting for its volumes to be released, because of a process on the \
             node [held]. An administrator can see the details with: \
             kubectl podhold why web-0 -n shop"
        );
    }
}

#[test]
fn an_option_puts_the_holder_and_the_fix_into_the_event() {
    let mut site = Site::new();
    let api = Api::start(&mut site.node, []);
    let daemon = site.start(&["--event-details"]);
    let stuck = site.stick("web-0", &mut daemon.stream(""));
    let event = eventually("the Event", || api.requests("/events").pop());
    let message = event.body["message"].text();
    let holder = format!("log-shipper (pid {})", stuck.holder.pid());
    assert!(
        message.contains(&holder) && message.contains("Fix: "),
        "{message}"
    );
}

#[test]
fn an_event_is_tried_again_unless_its_namespace_is_being_deleted() {
    let mut site = Site::new();
    let api = Api::start(&mut site.node, []);
    api.answer("/events", 403, json!({
        "kind": "Status", "status": "Failure", "code": 403, "reason": "Forbidden",
        "details": {"causes": [{"reason": "NamespaceTerminating", "field": "metadata.namespace"}]},
    }));
    let mut daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let _first = site.stick("web-0", &mut stream);
    daemon
        .process
        .await_complaint("whose namespace is being deleted");

    // A retry of the first would be due before the second retry of this one.
    api.refuse("/events");
    let _second = site.stick("web-1", &mut stream);
    let attempts = |name: &str| {
        let requests = api.requests("/events").into_iter();
        requests
            .filter(|it| it.body["involvedObject"]["name"] == name)
            .count()
    };
    eventually("two retries", || (attempts("web-1") >= 3).then_some(()));
    assert_eq!(attempts("web-0"), 1);
}
