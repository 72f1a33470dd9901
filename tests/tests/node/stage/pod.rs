//! A pod on the node.

use std::ops::Deref;

use podhold_tests::cluster::PodOnNode;
use podhold_tests::patience;
use serde_json::json;
use tracer_diagnosis::thresholds::ERROR_PERSISTS;
use xtask::lab::PodSpec;
use xtask::node::NAME;

use super::node::{self, Undo, kubectl};

/// The lab's pod, on this node. It goes without the API token's volume, which takes time to set up.
pub fn spec(name: &str) -> PodSpec {
    PodSpec::named(name)
        .spec("nodeName", NAME.into())
        .spec("automountServiceAccountToken", false.into())
}

/// Dropping it deletes it.
pub struct Pod {
    pod: PodOnNode,
    _undo: Undo,
}

impl Deref for Pod {
    type Target = PodOnNode;

    fn deref(&self) -> &PodOnNode {
        &self.pod
    }
}

impl Pod {
    #[track_caller]
    pub fn create(spec: PodSpec) -> Self {
        let pod = PodOnNode::of(&node::create(spec.manifest()));
        let mut delete = node::current().kubectl();
        delete.args(["delete", "pod", &pod.name, "--now", "--ignore-not-found"]);
        delete.arg(format!("--timeout={}s", patience().as_secs()));
        Self {
            pod,
            _undo: Undo(delete),
        }
    }

    /// Creates the pod and waits until it runs.
    #[track_caller]
    pub fn start(spec: PodSpec) -> Self {
        let pod = Self::create(spec);
        pod.await_ready();
        pod
    }

    /// Has crun run the pod, in place of runc.
    pub fn under_crun(spec: PodSpec) -> PodSpec {
        let class = json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
            "metadata": {"name": "crun"}, "handler": "crun",
        });
        node::submit("apply", &class);
        spec.spec("runtimeClassName", "crun".into())
    }

    /// Waits until kubelet has begun to stop a container.
    #[track_caller]
    pub fn await_stop_request(&self) {
        self.await_event("Killing");
    }

    #[track_caller]
    pub fn await_event(&self, reason: &str) {
        let of_pod = format!("involvedObject.uid={},reason={reason}", self.uid);
        node::poll(&format!("the Event {reason}"), || {
            let events = kubectl(&["get", "events", "--field-selector", &of_pod, "-oname"]);
            (!events.is_empty()).then_some(())
        });
    }

    /// Waits until kubelet has logged `error` about this pod for longer than a healthy teardown does.
    #[track_caller]
    pub fn await_repeated(&self, error: &str) {
        let pattern = format!("{error}.*{0}|{0}.*{error}", self.uid);
        node::await_kubelet_log(&pattern, 2);
        node::outlast(ERROR_PERSISTS);
    }

    #[track_caller]
    pub fn await_volume_errors(&self) {
        self.await_repeated("UnmountVolume.TearDown failed");
    }

    /// Waits until both the API object and the directory have gone.
    #[track_caller]
    pub fn await_gone(&self) {
        self.await_condition("delete");
        node::await_success(&format!("test ! -e {}", self.dir().display()));
    }

    /// As text, since it goes into commands for the node's shell.
    pub fn empty_dir(&self, name: &str) -> String {
        self.pod.empty_dir(name).display().to_string()
    }

    /// As the systemd cgroup driver names it.
    pub fn cgroup(&self) -> String {
        let uid = self.uid.replace('-', "_");
        format!(
            "/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice/\
             kubepods-besteffort-pod{uid}.slice"
        )
    }
}
