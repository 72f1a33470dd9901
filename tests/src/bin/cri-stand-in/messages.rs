//! The parts of CRI's `runtime.v1` that podhold reads, with the field numbers of `api.proto`.

use std::collections::HashMap;
use std::path::Path;

use podhold_tests::cri::{CONTAINER_NAME, Task};
use prost::Message;
use serde_json::json;

const SANDBOX_READY: i32 = 0;
const SANDBOX_NOT_READY: i32 = 1;
const CONTAINER_RUNNING: i32 = 1;
const CONTAINER_EXITED: i32 = 2;

#[derive(Clone, Message)]
pub struct Version {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

/// The stand-in applies no filter.
#[derive(Message)]
pub struct ListRequest {}

/// Containers and sandboxes are asked for alike.
#[derive(Message)]
pub struct StatusRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub verbose: bool,
}

#[derive(Message)]
pub struct SandboxList {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Status>,
}

#[derive(Message)]
pub struct ContainerList {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Container>,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, tag = "1")]
    status: Option<Status>,
    #[prost(map = "string, string", tag = "2")]
    info: HashMap<String, String>,
}

/// The start of `PodSandbox`, `PodSandboxStatus` and `ContainerStatus`.
#[derive(Message)]
pub struct Status {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, tag = "2")]
    metadata: Option<Metadata>,
    #[prost(int32, tag = "3")]
    state: i32,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    pod_sandbox_id: String,
    #[prost(message, tag = "3")]
    metadata: Option<Metadata>,
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(map = "string, string", tag = "8")]
    labels: HashMap<String, String>,
    #[prost(map = "string, string", tag = "9")]
    annotations: HashMap<String, String>,
}

/// `PodSandboxMetadata`, and with the name alone `ContainerMetadata`.
#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    uid: Option<String>,
    #[prost(string, optional, tag = "3")]
    namespace: Option<String>,
}

impl From<&Task> for Metadata {
    fn from(task: &Task) -> Self {
        if task.is_sandbox() {
            let pod = task.pod.clone();
            Self {
                name: pod.name,
                uid: Some(pod.uid),
                namespace: Some(pod.namespace),
            }
        } else {
            Self {
                name: CONTAINER_NAME.into(),
                ..Self::default()
            }
        }
    }
}

impl From<&Task> for Status {
    fn from(task: &Task) -> Self {
        Self {
            id: task.id.clone(),
            metadata: Some(task.into()),
            state: match (task.is_sandbox(), task.pid) {
                (true, Some(_)) => SANDBOX_READY,
                (true, None) => SANDBOX_NOT_READY,
                (false, Some(_)) => CONTAINER_RUNNING,
                (false, None) => CONTAINER_EXITED,
            },
        }
    }
}

impl From<&Task> for Container {
    fn from(task: &Task) -> Self {
        let status = Status::from(task);
        let labels = [
            ("io.kubernetes.container.name", CONTAINER_NAME),
            ("io.kubernetes.pod.name", &task.pod.name),
            ("io.kubernetes.pod.namespace", &task.pod.namespace),
            ("io.kubernetes.pod.uid", &task.pod.uid),
        ];
        Self {
            id: status.id,
            pod_sandbox_id: task.sandbox_id.clone(),
            metadata: status.metadata,
            state: status.state,
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            annotations: serde_json::from_value(task.spec["annotations"].clone())
                .unwrap_or_default(),
        }
    }
}

impl StatusResponse {
    pub fn new(task: &Task, version: &Version, verbose: bool) -> Self {
        let mut details = json!({
            "sandboxID": task.sandbox_id,
            "pid": task.pid.unwrap_or(0),
            "runtimeSpec": task.spec,
        });
        if task.pid == Some(0) {
            // https://github.com/cri-o/cri-o/blob/f954a17e505f8931e91004403b5f5eac71ab6085/server/sandbox_status.go#L97-L102
            details = json!({"runtimeSpec": task.spec});
        }
        if task.is_sandbox() && version.runtime_name == "containerd" {
            // https://github.com/containerd/containerd/blob/301026e58c619e63d09c0ec411012e54c0124b03/internal/cri/server/podsandbox/types/sandbox_info.go#L30-L40
            let netns = task.spec["linux"]["namespaces"][0]["path"].as_str();
            details["netNamespaceClosed"] = json!(netns.is_some_and(|it| !Path::new(it).exists()));
        }
        let info = verbose.then(|| ("info".into(), details.to_string()));
        Self {
            status: Some(task.into()),
            info: info.into_iter().collect(),
        }
    }
}
