//! The few fields of pods and nodes that matter here.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    pub name: String,
    pub namespace: String,
    pub annotations: HashMap<String, String>,
    pub finalizers: Vec<String>,
    /// The end of the grace period.
    pub deletion_timestamp: Option<Timestamp>,
    /// Zero once kubelet has finished, or after a force delete.
    pub deletion_grace_period_seconds: Option<i64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub host_network: bool,
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: String,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub status: Status,
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }
}

impl Pod {
    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// A static pod's differs from that of its object.
    pub fn uid_on_node(&self) -> &str {
        let mirror = self.metadata.annotations.get("kubernetes.io/config.mirror");
        mirror.unwrap_or(&self.metadata.uid)
    }

    pub fn title(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }
}
