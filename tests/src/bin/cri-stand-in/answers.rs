//! What a runtime says of a [`Task`].

use std::collections::HashMap;
use std::path::Path;

use podhold_tests::cri::{CONTAINER_NAME, Task};
use serde_json::json;
use tracer_core::node::protobuf::cri;

pub fn sandbox(task: &Task) -> cri::Sandbox {
    let pod = task.pod.clone();
    cri::Sandbox {
        id: task.id.clone(),
        metadata: Some(cri::Metadata {
            name: pod.name,
            uid: pod.uid,
            namespace: pod.namespace,
        }),
        state: match task.pid {
            Some(_) => cri::SANDBOX_READY,
            None => cri::SANDBOX_NOT_READY,
        },
    }
}

pub fn container(task: &Task) -> cri::Container {
    let labels = [
        ("io.kubernetes.container.name", CONTAINER_NAME),
        ("io.kubernetes.pod.name", &task.pod.name),
        ("io.kubernetes.pod.namespace", &task.pod.namespace),
        ("io.kubernetes.pod.uid", &task.pod.uid),
    ];
    cri::Container {
        id: task.id.clone(),
        pod_sandbox_id: task.sandbox_id.clone(),
        metadata: Some(cri::ContainerMetadata {
            name: CONTAINER_NAME.into(),
        }),
        state: match task.pid {
            Some(_) => cri::CONTAINER_RUNNING,
            None => cri::CONTAINER_EXITED,
        },
        labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
        annotations: serde_json::from_value(task.spec["annotations"].clone()).unwrap_or_default(),
    }
}

/// The `info` of a status.
pub fn info(task: &Task, version: &cri::VersionResponse, verbose: bool) -> HashMap<String, String> {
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
    info.into_iter().collect()
}
