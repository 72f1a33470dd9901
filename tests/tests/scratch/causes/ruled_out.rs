//! "Ruled out" is said only of what was read whole and found clean.

use podhold_tests::{Actor, Json};
use serde_json::json;

use super::Case;
use crate::stage::{Cri, PodCgroup, RuntimeState};

const CLEAN_LOG: &str = "an error in kubelet's log";

impl Case {
    fn ruled_out(&self) -> String {
        let finding = self.assert_waiting("volumes");
        let evidence = finding["evidence"].items().iter().map(Json::text);
        evidence
            .filter(|line| line.starts_with("ruled out"))
            .collect()
    }
}

#[test]
fn an_error_that_no_table_knows_is_quoted() {
    let mut case = Case::new();
    case.pod.secret("token");
    assert!(!case.ruled_out().contains(CLEAN_LOG));
    case.kubelet.log_to_file(&case.node);
    let other = case.node.pod("other").uid;
    case.kubelet
        .log_error(&case.node, &format!("\"Cannot frob\" podUID=\"{other}\""));
    assert!(case.ruled_out().contains(CLEAN_LOG));

    let error = format!(
        "\"Cannot frob\" err=\"state of {}-token is torn\"",
        case.pod.uid
    );
    case.kubelet.log_error(&case.node, &error);
    assert!(!case.ruled_out().contains(CLEAN_LOG));
    let quote = format!("Cannot frob: state of {}-token is torn", case.pod.uid);
    case.assert_waiting("volumes")
        .assert_matches(json!({"logged": {"message": quote, "count": 6}}));
}

#[test]
fn a_runtime_that_lists_its_containers_may_have_a_back_end_that_is_stopped() {
    let mut case = Case::new();
    let cgroup = PodCgroup::new(&case.pod);
    let sandbox = cgroup.start_container();
    let (bundle, _) = RuntimeState::new(&mut case.node).sandbox(&case.pod, &sandbox);
    let socket = case.node.scratch.join("cri-dockerd.sock");
    case.node
        .podhold
        .set("--runtime-endpoint", format!("unix://{}", socket.display()));
    let _cri = Cri::start_at(&case.node, &socket, ["docker", "20.10.24"], &[bundle.task]);
    let object = crate::stage::PodObject::running(&case.pod).deleted(30);
    let _api = crate::stage::Api::start(&mut case.node, [object]);
    let waiting = case.assert_waiting("sandbox");
    assert!(
        !waiting["evidence"].to_string().contains("does not answer"),
        "{waiting:#}"
    );

    let back_end = Actor::named("containerd");
    back_end.stop();
    case.cold(json!({
        "cause": "runtime_unresponsive", "gate": "sandbox", "culprit": {"pid": back_end.pid()},
        "next_step": format!("kill -CONT {}", back_end.pid()),
    }));
}
