//! The few fields of a Pod that bear on its teardown, each within a limit. The rest, secrets in
//! its environment included, is never kept.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use tracer_core::model::{Name, PodName, PodUid};
use tracer_core::node::api_json::bounded::{self, Labels, first};
use tracer_core::node::observation::{ApiContainer, ApiPod, Controller, Deletion, Outcome};

use super::containers::Budget;
use crate::sources::hook::{Handler, seconds};

pub const PODS: &str = "/api/v1/pods";

/// More than fit in a [`Budget`].
const MOST_CONTAINERS: usize = 256;
const MOST_STATUSES: usize = 4096;
/// Of finalizers and of claims. A verdict names the first.
const MOST_NAMES: usize = 32;

/// k8s-openapi's `Pod` would keep every field.
#[derive(Debug, Deserialize)]
#[serde(from = "Fields")]
pub struct PodObject {
    /// The resource version, from which a watch resumes.
    pub version: Option<String>,
    pub labels: Labels,
    /// `None` for a UID that no directory could have as its name.
    pub pod: Option<ApiPod>,
}

impl From<Fields> for PodObject {
    fn from(mut fields: Fields) -> Self {
        Self {
            version: fields.metadata.resource_version.take(),
            labels: std::mem::take(&mut fields.metadata.labels),
            pod: fields.read(),
        }
    }
}

/// The field selector of a node's pods.
pub fn on_node(node: &Name) -> String {
    format!("spec.nodeName={}", node.as_str())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    name: Name,
    namespace: Name,
    resource_version: Option<String>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "first::<_, _, MOST_NAMES>")]
    finalizers: Vec<Name>,
    labels: Labels,
    annotations: Option<Annotations>,
    #[serde(rename = "ownerReferences", deserialize_with = "controller")]
    controller: Option<Owner>,
}

#[derive(Deserialize)]
struct Annotations {
    /// On a mirror pod, the UID of the static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Owner {
    api_version: String,
    #[serde(deserialize_with = "bounded::name")]
    kind: Name,
    #[serde(deserialize_with = "bounded::name")]
    name: Name,
    controller: bool,
}

fn controller<'de, D: Deserializer<'de>>(owners: D) -> Result<Option<Owner>, D::Error> {
    let mut controller = None;
    bounded::each_element(owners, |owner: Owner| {
        if owner.controller {
            controller.get_or_insert(owner);
        }
    })?;
    Ok(controller)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Name,
    restart_policy: String,
    #[serde(deserialize_with = "first::<_, _, MOST_CONTAINERS>")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "first::<_, _, MOST_CONTAINERS>")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "first::<_, _, MOST_NAMES>")]
    resource_claims: Vec<Claim>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Name,
    #[serde(deserialize_with = "bounded::name")]
    image: Name,
    lifecycle: Option<Lifecycle>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Handler>,
    post_start: Option<Handler>,
}

/// The spec names a claim that existed before, and the status one made from a template.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    resource_claim_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: PodPhase,
    reason: String,
    #[serde(deserialize_with = "first::<_, _, MOST_STATUSES>")]
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "first::<_, _, MOST_STATUSES>")]
    container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "first::<_, _, MOST_STATUSES>")]
    init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "first::<_, _, MOST_NAMES>")]
    resource_claim_statuses: Vec<Claim>,
    extended_resource_claim_status: Option<Claim>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum PodPhase {
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: Name,
    #[serde(rename = "containerID")]
    container_id: String,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<Timestamp>,
}

impl Metadata {
    /// Any pod can carry the annotation. The Node owns those that kubelet has made.
    fn static_uid(&self, node: &Name) -> Option<PodUid> {
        let owner = self.controller.as_ref()?;
        let is_node = owner.api_version == "v1" && owner.kind.as_str() == "Node";
        let uid = PodUid::parse(self.annotations.as_ref()?.mirror.as_ref()?)?;
        // A list of only the metadata does not say the node.
        (is_node && node.stated().is_none_or(|node| owner.name == *node)).then_some(uid)
    }
}

impl Status {
    fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.container_statuses
            .iter()
            .chain(&self.init_container_statuses)
    }

    /// kubelet calls a container that never ran terminated too, but gives it no id.
    fn started(&self) -> impl Iterator<Item = &Name> {
        let started = self.containers().filter(|it| !it.container_id.is_empty());
        started.map(|container| &container.name)
    }

    fn outcome(&self) -> Option<Outcome> {
        match self.phase {
            PodPhase::Running | PodPhase::Other => None,
            _ if self.reason == "Evicted" => Some(Outcome::Evicted),
            PodPhase::Failed | PodPhase::Succeeded => Some(Outcome::Completed),
        }
    }

    fn last_change(&self) -> Option<Timestamp> {
        let transitions = self
            .conditions
            .iter()
            .filter_map(|it| it.last_transition_time);
        let ends = self
            .containers()
            .filter_map(|it| it.state.terminated.as_ref()?.finished_at);
        transitions.chain(ends).max()
    }
}

impl Container {
    fn read(self, is_init: bool, status: &Status) -> ApiContainer {
        let hooks = self.lifecycle.unwrap_or_default();
        ApiContainer {
            is_sidecar: is_init && self.restart_policy == "Always",
            has_started: status.started().any(|name| *name == self.name),
            name: self.name,
            image: self.image,
            pre_stop: hooks.pre_stop.and_then(Handler::read),
            post_start: hooks.post_start.and_then(Handler::read),
        }
    }
}

impl Fields {
    fn read(self) -> Option<ApiPod> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let own_uid = PodUid::parse(&metadata.uid)?;
        let (uid, mirror_uid) = match metadata.static_uid(&spec.node_name) {
            Some(static_uid) => (static_uid, Some(own_uid)),
            None => (own_uid, None),
        };
        let main = spec
            .containers
            .into_iter()
            .map(|it| it.read(false, &status));
        let init = spec
            .init_containers
            .into_iter()
            .map(|it| it.read(true, &status));
        let (containers, has_all) = Budget::for_pod(status.outcome()).keep(main.chain(init));
        let claims = spec
            .resource_claims
            .iter()
            .chain(&status.resource_claim_statuses)
            .chain(&status.extended_resource_claim_status);
        Some(ApiPod {
            uid,
            mirror_uid,
            controller: metadata.controller.map(|owner| Controller {
                kind: owner.kind,
                name: owner.name,
            }),
            name: PodName {
                namespace: metadata.namespace,
                name: metadata.name,
            },
            deletion: metadata.deletion_timestamp.map(|deadline| Deletion {
                deadline,
                grace: seconds(metadata.deletion_grace_period_seconds.unwrap_or(0)),
            }),
            outcome: status.outcome(),
            finalizers: metadata.finalizers,
            has_started: matches!(status.phase, PodPhase::Running | PodPhase::Succeeded)
                || status.started().next().is_some(),
            // The end of some of its containers must not pass for the end of the pod.
            never_restarts: has_all && spec.restart_policy == "Never",
            containers,
            resource_claims: claims
                .filter_map(|it| it.resource_claim_name.clone())
                .collect(),
            status_changed: status.last_change(),
        })
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};
    use tracer_core::node::observation::Hook;

    use super::*;

    pub fn read(object: Value) -> ApiPod {
        let object: PodObject = serde_json::from_value(object).unwrap();
        object.pod.unwrap()
    }

    pub fn mirror(uid: &str, static_uid: &str) -> Value {
        json!({"spec": {"nodeName": "worker"}, "metadata": {
            "uid": uid,
            "annotations": {"kubernetes.io/config.mirror": static_uid},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": "worker", "controller": true},
            ],
        }})
    }

    #[test]
    fn a_mirror_pod_goes_by_the_uid_of_its_static_pod() {
        let pod = read(mirror("in-the-api", "0123abcd"));
        assert_eq!(pod.uid.as_str(), "0123abcd");
        assert_eq!(pod.mirror_uid.unwrap().as_str(), "in-the-api");
    }

    #[test]
    fn the_mirror_annotation_counts_only_if_the_pods_own_node_owns_it() {
        for (field, value) in [
            ("kind", json!("ReplicaSet")),
            ("apiVersion", json!("longhorn.io/v1")),
            ("name", json!("another")),
            ("controller", json!(false)),
        ] {
            let mut object = mirror("own", "victim");
            object["metadata"]["ownerReferences"][0][field] = value;
            let pod = read(object);
            assert_eq!(
                (pod.uid.as_str(), pod.mirror_uid.is_none()),
                ("own", true),
                "{field}"
            );
        }
    }

    #[test]
    fn only_an_init_container_that_always_restarts_is_a_sidecar() {
        let pod = read(json!({
            "metadata": {"uid": "a"},
            "spec": {
                "containers": [{
                    "name": "app", "restartPolicy": "Always",
                    "lifecycle": {"postStart": {"exec": {"command": ["warm"]}}},
                }],
                "initContainers": [{"name": "setup"}, {"name": "proxy", "restartPolicy": "Always"}],
            },
            "status": {
                "containerStatuses": [{"name": "app", "state": {"waiting": {}}}],
                "initContainerStatuses": [{"name": "proxy", "containerID": "containerd://1"}],
            },
        }));
        let facts = pod
            .containers
            .iter()
            .map(|it| (it.name.as_str(), it.is_sidecar, it.has_started));
        assert_eq!(
            Vec::from_iter(facts),
            [
                ("app", false, false),
                ("setup", false, false),
                ("proxy", true, true)
            ]
        );
        assert_eq!(
            pod.containers[0].post_start,
            Some(Hook::Exec(vec![Name::new("warm")]))
        );
    }

    #[test]
    fn the_controller_the_claims_and_the_last_change_are_read() {
        let pod = read(json!({
            "metadata": {"uid": "a", "ownerReferences": [
                {"kind": "ConfigMap", "name": "settings"},
                {"kind": "DaemonSet", "name": "shipper", "controller": true},
            ]},
            "spec": {"resourceClaims": [
                {"name": "a", "resourceClaimName": "shared"},
                {"name": "b", "resourceClaimTemplateName": "gpu"},
            ]},
            "status": {
                "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "web-gpu-x7k2p"}],
                "conditions": [{"lastTransitionTime": "2026-01-01T00:00:05Z"}, {"lastTransitionTime": null}],
                "containerStatuses": [{"state": {"terminated": {"finishedAt": "2026-01-01T00:00:09Z"}}}],
            },
        }));
        let controller = pod.controller.unwrap();
        assert_eq!(
            (controller.kind.as_str(), controller.name.as_str()),
            ("DaemonSet", "shipper")
        );
        assert_eq!(
            pod.resource_claims,
            ["shared", "web-gpu-x7k2p"].map(Name::new)
        );
        assert_eq!(pod.status_changed, "2026-01-01T00:00:09Z".parse().ok());
    }

    #[test]
    fn a_pod_that_failed_without_a_container_has_not_started() {
        let pod = read(json!({"metadata": {"uid": "a"}, "status": {
            "phase": "Failed", "containerStatuses": [{"state": {"terminated": {"exitCode": 137}}}],
        }}));
        assert_eq!(
            (pod.has_started, pod.outcome),
            (false, Some(Outcome::Completed))
        );
    }

    #[test]
    fn a_pod_with_too_many_containers_never_seems_to_have_ended() {
        let never_restarts = |count| {
            let containers = vec![json!({"name": "a", "image": "r.io/team/app:1.2.3"}); count];
            let spec = json!({"restartPolicy": "Never", "containers": containers});
            let pod = read(json!({"metadata": {"uid": "a"}, "spec": spec}));
            assert_eq!(pod.never_restarts, pod.containers.len() == count);
            pod.never_restarts
        };
        assert!(never_restarts(64) && !never_restarts(MOST_CONTAINERS + 1));
    }

    #[test]
    fn eviction_is_told_from_completion_and_unknown_phases_pass() {
        let outcome = |status| read(json!({"metadata": {"uid": "a"}, "status": status})).outcome;
        let evicted = json!({"phase": "Failed", "reason": "Evicted"});
        assert_eq!(outcome(evicted), Some(Outcome::Evicted));
        assert_eq!(outcome(json!({"phase": "Hibernating"})), None);
    }
}
