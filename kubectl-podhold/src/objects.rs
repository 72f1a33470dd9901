//! The few fields of the API's objects that matter here.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use tracer_core::model::{Name, text};
use tracer_core::node::api_json::bounded;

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
    #[serde(deserialize_with = "annotations")]
    pub annotations: HashMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub owner_references: Vec<Owner>,
    pub finalizers: Vec<String>,
    /// The end of the grace period.
    pub deletion_timestamp: Option<Timestamp>,
    /// Zero once kubelet has finished, or after a force delete.
    pub deletion_grace_period_seconds: Option<i64>,
}

/// Only kubelet's and the chart's. Any other may have a whole copy of the object.
fn annotations<'de, D: Deserializer<'de>>(all: D) -> Result<HashMap<String, String>, D::Error> {
    let mut kept = HashMap::new();
    bounded::each_entry(all, |key, value| {
        if key == "kubernetes.io/config.mirror" || key.starts_with("podhold/") {
            kept.insert(key, value);
        }
    })?;
    Ok(kept)
}

/// What a controller or a driver has said, which may quote a secret.
pub fn message<'de, D: Deserializer<'de>>(said: D) -> Result<String, D::Error> {
    Ok(text::excerpt(&String::deserialize(said)?, 1000))
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub host_network: bool,
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    pub share_process_namespace: bool,
    pub termination_grace_period_seconds: Option<u64>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    /// Of a node.
    pub unschedulable: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub lifecycle: Lifecycle,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pub pre_stop: Option<Hook>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Hook {
    pub exec: Exec,
    pub sleep: Sleep,
}

#[derive(Clone, Default, Deserialize)]
pub struct Exec {
    #[serde(default, deserialize_with = "bounded::command")]
    pub command: Vec<Name>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Sleep {
    pub seconds: Option<u64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<serde::de::IgnoredAny>,
    pub csi: Option<Csi>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Csi {
    pub driver: String,
    pub volume_handle: String,
}

/// Any object of which only these parts matter.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec> {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub volume_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VolumeSpec {
    pub csi: Option<Csi>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl LabelSelector {
    pub fn matches(&self, pod: &Pod) -> bool {
        let labels = &pod.metadata.labels;
        let is_met = |Requirement {
                          key,
                          operator,
                          values,
                      }: &Requirement| {
            let is_among = labels.get(key).is_some_and(|value| values.contains(value));
            match operator.as_str() {
                "In" => is_among,
                "NotIn" => !is_among,
                "Exists" => labels.contains_key(key),
                _ => !labels.contains_key(key),
            }
        };
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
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
    #[serde(deserialize_with = "message")]
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

impl Status {
    pub fn is_ready(&self) -> bool {
        self.condition("Ready")
            .is_some_and(|it| it.status == "True")
    }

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

    pub fn is_pending(&self) -> bool {
        self.status.phase == "Pending"
    }

    pub fn has_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller)
    }

    /// The names of its PersistentVolumeClaims.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| {
            let generated = volume
                .ephemeral
                .map(|_| format!("{}-{}", self.metadata.name, volume.name));
            volume
                .persistent_volume_claim
                .as_ref()
                .map(|it| it.claim_name.clone())
                .or(generated)
        })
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
