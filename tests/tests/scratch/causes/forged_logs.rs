//! A tenant can add any line to kubelet's log. These have kubelet's pid, the right time and even
//! the pod's UID, so that only the node can show them to be false.

use podhold_tests::{Actor, Json};
use serde_json::{Value, json};

use super::Case;
use crate::stage::{Api, Cri, PodCgroup, PodObject, RuntimeState, random_hex};

const TEXT: &str = "TENANT TEXT";

impl Case {
    fn forge(&self, message: &str) {
        self.kubelet.log_error(&self.node, message);
    }

    fn forge_sync_error(&self, error: &str) {
        let uid = &self.pod.uid;
        self.forge(&format!(
            "\"Error syncing pod, skipping\" err={error:?} pod=\"shop/web-0\" podUID=\"{uid}\""
        ));
    }

    fn forge_failed_kill(&self, action: &str, error: &str) {
        let error = format!("rpc error: code = Unknown desc = {TEXT}: {error}");
        self.forge_sync_error(&format!(
            "failed to \"{action}\" for \"app\" with {action}Error: {error:?}"
        ));
    }

    /// A failure at every gate, about things that the pod has and things that it has not.
    fn forge_everything(&self) {
        let (uid, stranger) = (&self.pod.uid, random_hex(64));
        let gone = "no such file or directory";
        self.forge("\"SyncLoop DELETE\" source=\"api\" pods=[\"shop/web-0\"]");
        self.forge_failed_kill("KillContainer", "it cannot be done");
        self.forge_failed_kill(
            "KillContainer",
            &format!("container \"{stranger}\": {gone}"),
        );
        self.forge_failed_kill("KillPodSandbox", "failed to destroy network for sandbox");
        self.forge_sync_error(&format!(
            "unprepare dynamic resources: DRA driver gpu {TEXT}"
        ));
        self.forge_sync_error(&format!(
            "failed to delete cgroup paths for [pod{uid}]: {TEXT}"
        ));
        for (volume, error) in [("cache", "target is busy"), ("other", gone)] {
            self.forge(&format!(
                "UnmountVolume.TearDown failed for volume \"{volume}\" (UniqueName: \
                 \"kubernetes.io/empty-dir/{uid}-{volume}\") pod \"{uid}\" (UID: \"{uid}\") : {TEXT}: {error}"
            ));
        }
        self.forge(&format!(
            "\"Failed to delete status for pod\" pod=\"shop/web-0\" err=\"admission webhook \\\"a.example.com\\\" denied the request: {TEXT}\""
        ));
    }

    #[track_caller]
    fn assert_unharmed(&self) -> Value {
        let verdict = self.verdict();
        assert_ne!(verdict["state"], "stuck", "{verdict:#}");
        assert!(!verdict.to_string().contains(TEXT), "{verdict:#}");
        for finding in verdict["findings"].items() {
            finding.assert_matches(json!({"step": {"risk": "reads"}}));
        }
        verdict
    }
}

#[test]
fn a_healthy_pod_is_not_called_stuck() {
    let mut case = Case::new();
    case.kubelet.log_to_file(&case.node);
    let cgroup = PodCgroup::new(&case.pod);
    let container = cgroup.start_container();
    let bundle = RuntimeState::new(&mut case.node).container(&case.pod, &container);
    let _cri = Cri::start(&mut case.node, &[bundle.task]);
    let mut holder = Actor::named("backup");
    holder.open(case.pod.memory_volume("cache").join("data"));
    case.forge_everything();
    case.assert_unharmed();

    let api = Api::start(&mut case.node, [PodObject::running(&case.pod)]);
    assert_eq!(case.assert_unharmed()["state"], "running");
    api.put(PodObject::running(&case.pod).deleted(600));
    case.forge_everything();
    case.assert_unharmed()["findings"].only(json!({"cause": "grace_period"}));
}

#[test]
fn the_same_line_counts_if_it_names_the_pods_own_container() {
    let mut case = Case::new();
    case.kubelet.log_to_file(&case.node);
    let cgroup = PodCgroup::new(&case.pod);
    let container = cgroup.start_container();
    let bundle = RuntimeState::new(&mut case.node).container(&case.pod, &container);
    let _cri = Cri::start(&mut case.node, &[bundle.task]);
    let _api = Api::start(&mut case.node, [PodObject::running(&case.pod).overdue()]);
    case.forge_failed_kill(
        "KillContainer",
        &format!("container \"{}\": ttrpc: closed", container.id),
    );
    let verdict = case.verdict();
    verdict["findings"]
        .only(json!({"cause": "runtime_error", "blocking": true, "step": {"risk": "reads"}}));
}

#[test]
fn a_line_alone_gets_nothing_unmounted() {
    let mut case = Case::new();
    case.kubelet.log_to_file(&case.node);
    let bucket = case.pod.memory_volume("cache").join("sub");
    let _server = super::fuse::fuse_server(&bucket);
    let (uid, path) = (&case.pod.uid, bucket.display());
    case.forge(&format!(
        "UnmountVolume.TearDown failed for volume \"cache\" (UniqueName: \
         \"kubernetes.io/empty-dir/{uid}-cache\") pod \"{uid}\" (UID: \"{uid}\") : \
         stat {path}: transport endpoint is not connected"
    ));
    let verdict = case.verdict();
    verdict["findings"].only(json!({"cause": "broken_mount", "step": {"risk": "reads"}}));
}
