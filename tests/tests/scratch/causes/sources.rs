//! Sources that are missing, hang or vanish: the verdict comes all the same, and says so.

use std::fs;

use podhold_tests::{Actor, Json};
use serde_json::json;

use super::{Case, held_by};
use crate::stage::{Api, Cri, PodCgroup, PodObject, RuntimeState};

impl Case {
    fn gaps(&self) -> String {
        self.verdict()["gaps"].to_string()
    }

    /// From then on, the teardown needs nothing more of the runtime.
    fn report_outcome(&mut self) -> Api {
        Api::start(&mut self.node, [PodObject::completed(&self.pod).overdue()])
    }

    /// Checks that a held volume is still diagnosed, with a gap that names `source`.
    #[track_caller]
    fn check_gap(&self, source: &str) -> Actor {
        let mut holder = Actor::start();
        holder.open(self.pod.memory_volume("cache"));
        self.cold_and_live(held_by(&holder));
        let gaps = self.gaps();
        assert!(gaps.contains(source), "expected {source:?} in {gaps}");
        self.node.podhold.text(&["why", &self.pod.uid]).says(source);
        holder
    }
}

#[test]
fn no_api_server() {
    Case::new().check_gap("--kubeconfig");
}

#[test]
fn an_api_server_that_refuses_connections() {
    let mut case = Case::new();
    drop(Api::silent(&mut case.node));
    let _holder = case.check_gap("API server");
    // Not knowing of the object is not knowing that it has gone.
    case.verdict().assert_matches(json!({"state": "stuck"}));
}

#[test]
fn an_api_server_that_never_answers() {
    let mut case = Case::new();
    let _listener = Api::silent(&mut case.node);
    case.check_gap("API server");
}

#[test]
fn a_runtime_socket_that_is_missing() {
    let mut case = Case::new();
    case.node
        .podhold
        .set("--runtime-endpoint", case.node.scratch.join("absent.sock"));
    let _api = case.report_outcome();
    case.check_gap("absent.sock");
}

#[test]
fn a_runtime_that_never_answers() {
    let mut case = Case::new();
    let cri = Cri::start(&mut case.node, &[]);
    cri.server.stop();
    let _api = case.report_outcome();
    case.check_gap("runtime");
}

#[test]
fn with_every_source_there_is_no_gap() {
    let mut case = Case::new();
    case.pod.secret("token");
    case.kubelet.log_to_file(&case.node);
    let cri = Cri::start_logging(&mut case.node, &[]);
    case.node.podhold.set("--runtime-endpoint", &cri.socket);
    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod).overdue()]);
    case.verdict().assert_matches(json!({"gaps": []}));
}

#[test]
fn each_source_of_a_name_stands_in_for_the_one_before() {
    let mut case = Case::new();
    case.pod.secret("token");
    let known = json!({"namespace": "shop", "name": "web-0", "name_guessed": null});
    case.verdict().assert_matches(known.clone());

    fs::remove_dir_all(&case.pod.logs).unwrap();
    case.verdict()
        .assert_matches(json!({"namespace": null, "name": "web-0", "name_guessed": true}));
    fs::remove_file(case.pod.dir.join("etc-hosts")).unwrap();
    case.verdict()
        .assert_matches(json!({"namespace": null, "name": null, "state": "tearing_down"}));

    let cgroup = PodCgroup::new(&case.pod);
    let bundle = RuntimeState::new(&mut case.node).container(&case.pod, &cgroup.start_container());
    case.verdict().assert_matches(known.clone());
    case.node.podhold.unset("--runtime-state");

    let _cri = Cri::start(&mut case.node, &[bundle.exited()]);
    case.verdict().assert_matches(known.clone());
    case.node.podhold.unset("--runtime-endpoint");

    let _api = Api::start(&mut case.node, [PodObject::completed(&case.pod).overdue()]);
    case.verdict().assert_matches(known);
}

#[test]
fn watch_keeps_a_name_whose_source_has_gone() {
    let mut case = Case::new();
    let mut holder = Actor::start();
    holder.open(case.pod.secret("token"));
    let mut watch = case.node.podhold.watch();
    case.kubelet.remove_all(&case.pod.logs).unwrap();
    case.await_finding(&mut watch, &held_by(&holder));
    drop(holder);
    case.finish_teardown();
    let teardown = watch.wait_for(json!({"type": "teardown", "pod_uid": case.pod.uid}));
    teardown.assert_matches(json!({"namespace": "shop", "name": "web-0"}));
}
