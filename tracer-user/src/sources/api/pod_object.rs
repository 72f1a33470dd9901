//! The few fields of a Pod that bear on its teardown. The rest, secrets in its
//! environment included, is never kept.

use std::borrow::Cow;

use jiff::Timestamp;
use kube::Resource;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use serde::Deserialize;
use tracer_core::model::{Name, PodName, PodUid};
use tracer_core::node::observation::{ApiContainer, ApiPod, Deletion, Outcome};

use crate::sources::hook::{Handler, seconds};

/// A Pod as kube's watcher takes it. k8s-openapi's `Pod` would keep every field.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Fields")]
pub struct PodObject {
    /// Only the resource version, from which the watcher resumes.
    metadata: ObjectMeta,
    /// `None` for a UID that no directory could have as its name.
    pub pod: Option<ApiPod>,
}

impl Resource for PodObject {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Pod".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "pods".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl From<Fields> for PodObject {
    fn from(mut fields: Fields) -> Self {
        Self {
            metadata: ObjectMeta {
                resource_version: fields.metadata.resource_version.take(),
                ..ObjectMeta::default()
            },
            pod: fields.read(),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    name: Name,
    namespace: Name,
    resource_version: Option<String>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Option<Vec<Name>>,
    annotations: Option<Annotations>,
}

#[derive(Clone, Deserialize)]
struct Annotations {
    /// On a mirror pod, the UID of the static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: Name,
    image: Name,
    lifecycle: Option<Lifecycle>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Handler>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: PodPhase,
    reason: String,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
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

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    #[serde(rename = "containerID")]
    container_id: String,
}

impl Fields {
    fn read(self) -> Option<ApiPod> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let own_uid = PodUid::parse(&metadata.uid)?;
        let mirror = metadata.annotations.and_then(|all| all.mirror);
        let (uid, mirror_uid) = match mirror.and_then(PodUid::parse) {
            Some(static_uid) => (static_uid, Some(own_uid)),
            None => (own_uid, None),
        };
        let mut statuses = status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses);
        let containers = spec.containers.into_iter().chain(spec.init_containers);
        Some(ApiPod {
            controller: None,
            resource_claims: Vec::new(),
            status_changed: None,
            uid,
            mirror_uid,
            name: PodName {
                namespace: metadata.namespace,
                name: metadata.name,
            },
            deletion: metadata.deletion_timestamp.map(|deadline| Deletion {
                deadline,
                grace: seconds(metadata.deletion_grace_period_seconds.unwrap_or(0)),
            }),
            outcome: match status.phase {
                PodPhase::Failed | PodPhase::Succeeded if status.reason == "Evicted" => {
                    Some(Outcome::Evicted)
                }
                PodPhase::Failed | PodPhase::Succeeded => Some(Outcome::Completed),
                PodPhase::Running | PodPhase::Other => None,
            },
            finalizers: metadata.finalizers.unwrap_or_default(),
            // kubelet calls a container that never ran terminated too, but gives it no id.
            has_started: matches!(status.phase, PodPhase::Running | PodPhase::Succeeded)
                || statuses.any(|container| !container.container_id.is_empty()),
            containers: containers
                .map(|container| ApiContainer {
                    has_started: false,
                    is_sidecar: false,
                    post_start: None,
                    name: container.name,
                    image: container.image,
                    pre_stop: container.lifecycle.and_then(|hooks| hooks.pre_stop?.read()),
                })
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(object: Value) -> ApiPod {
        let object: PodObject = serde_json::from_value(object).unwrap();
        object.pod.unwrap()
    }

    #[test]
    fn a_mirror_pod_goes_by_the_uid_of_its_static_pod() {
        let pod = read(json!({"metadata": {
            "uid": "in-the-api", "annotations": {"kubernetes.io/config.mirror": "0123abcd"},
        }}));
        assert_eq!(pod.uid.as_str(), "0123abcd");
        assert_eq!(pod.mirror_uid.unwrap().as_str(), "in-the-api");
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
    fn eviction_is_told_from_completion_and_unknown_phases_pass() {
        let outcome = |status| read(json!({"metadata": {"uid": "a"}, "status": status})).outcome;
        let evicted = json!({"phase": "Failed", "reason": "Evicted"});
        assert_eq!(outcome(evicted), Some(Outcome::Evicted));
        assert_eq!(outcome(json!({"phase": "Hibernating"})), None);
    }
}
