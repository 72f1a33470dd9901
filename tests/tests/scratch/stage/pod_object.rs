//! The Pod objects that the stand-in API server serves.

use jiff::{SignedDuration, Timestamp};
use podhold_tests::cri::CONTAINER_NAME;
use serde_json::{Value, json};

use super::api::NODE_NAME;
use super::{Pod, random_uid};

#[derive(Clone)]
pub struct PodObject(pub(super) Value);

impl PodObject {
    pub fn running(pod: &Pod) -> Self {
        let object = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"uid": pod.uid, "namespace": pod.namespace, "name": pod.name},
            "spec": {"nodeName": NODE_NAME, "containers": [{"name": CONTAINER_NAME, "image": "app"}]},
        });
        Self(object).with_status("Running", json!({"running": {}}))
    }

    pub fn pending(pod: &Pod) -> Self {
        let waiting = json!({"waiting": {"reason": "ContainerCreating"}});
        Self::running(pod).with_status("Pending", waiting)
    }

    /// Also how a pod looks whose containers were stopped by its deletion.
    pub fn completed(pod: &Pod) -> Self {
        let terminated = json!({"terminated": {"exitCode": 0, "reason": "Completed"}});
        Self::running(pod).with_status("Succeeded", terminated)
    }

    /// One that kubelet has not admitted, and so has nothing on the node.
    pub fn refused() -> Self {
        let uid = random_uid();
        Self(json!({
            "metadata": {"uid": uid, "namespace": "bulk", "name": uid},
            "spec": {"nodeName": NODE_NAME},
            "status": {"phase": "Failed", "reason": "NodeAffinity"},
        }))
    }

    /// Sets the field at a JSON pointer.
    pub fn with(mut self, pointer: &str, value: Value) -> Self {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        self.0.pointer_mut(parent).unwrap()[field] = value;
        self
    }

    /// Deleted just now.
    pub fn deleted(self, grace_seconds: i64) -> Self {
        self.with_grace(grace_seconds, grace_seconds)
    }

    /// Deleted so long ago that it should have gone.
    pub fn overdue(self) -> Self {
        self.with_grace(30, -300)
    }

    /// kubelet has finished with it, which it marks by a grace period of zero.
    pub fn kept_by_finalizer(mut self, finalizer: &str) -> Self {
        self.0["metadata"]["finalizers"] = json!([finalizer]);
        self.with_grace(0, -300)
    }

    pub fn with_prestop_hook(mut self, command: &[&str]) -> Self {
        self.0["spec"]["containers"][0]["lifecycle"] =
            json!({"preStop": {"exec": {"command": command}}});
        self
    }

    /// A static pod's mirror, which has a UID of its own.
    pub fn mirrored_as(mut self, uid: &str) -> Self {
        let metadata = &mut self.0["metadata"];
        metadata["annotations"] = json!({
            "kubernetes.io/config.hash": metadata["uid"],
            "kubernetes.io/config.mirror": metadata["uid"],
            "kubernetes.io/config.source": "file",
        });
        metadata["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Node", "name": NODE_NAME, "controller": true}]);
        metadata["uid"] = json!(uid);
        self
    }

    fn with_grace(mut self, seconds: i64, seconds_left: i64) -> Self {
        let end = Timestamp::now() + SignedDuration::from_secs(seconds_left);
        self.0["metadata"]["deletionTimestamp"] = json!(format!("{end:.0}"));
        self.0["metadata"]["deletionGracePeriodSeconds"] = json!(seconds);
        self
    }

    fn with_status(mut self, phase: &str, state: Value) -> Self {
        self.0["status"] = json!({"phase": phase, "containerStatuses": [{
            "name": CONTAINER_NAME, "state": state,
            "image": "app", "imageID": "", "ready": false, "restartCount": 0,
        }]});
        self
    }
}
