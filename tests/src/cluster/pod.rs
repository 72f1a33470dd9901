//! A pod, as the API server shows it and as kubelet names its files.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{KUBELET_ROOT, await_object, kubectl};
use crate::Json;

/// Each harness wraps it, and adds what needs a look at its node.
pub struct PodOnNode {
    pub name: String,
    /// As the node knows it, which for a static pod is not the API object's.
    pub uid: String,
}

impl PodOnNode {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            name: metadata["name"].text().to_owned(),
            uid: metadata["uid"].text().to_owned(),
        }
    }

    #[track_caller]
    pub fn await_ready(&self) {
        self.await_condition("condition=Ready");
    }

    /// Sends the delete request, and does not wait.
    pub fn delete(&self) {
        kubectl(&["delete", "pod", &self.name, "--wait=false"]);
    }

    #[track_caller]
    pub fn await_condition(&self, condition: &str) {
        await_object(&format!("pod/{}", self.name), condition);
    }

    /// Waits until the field of the pod's status at `path` has `value`.
    #[track_caller]
    pub fn await_status(&self, path: &str, value: &str) {
        self.await_condition(&format!("jsonpath={{.status.{path}}}={value}"));
    }

    /// The API object. Panics if it has gone.
    #[track_caller]
    pub fn object(&self) -> Value {
        serde_json::from_str(&kubectl(&["get", "pod", &self.name, "--output=json"])).unwrap()
    }

    /// A pattern for this pod's records of type `kind` that also have `fields`.
    pub fn record(&self, kind: &str, mut fields: Value) -> Value {
        fields["type"] = kind.into();
        fields["pod_uid"] = self.uid.as_str().into();
        fields
    }

    /// A pattern for this pod wherever podhold names it.
    pub fn identity(&self) -> Value {
        json!({"uid": self.uid, "namespace": "default", "name": self.name})
    }

    pub fn dir(&self) -> PathBuf {
        Path::new(KUBELET_ROOT).join("pods").join(&self.uid)
    }

    pub fn volume(&self, plugin: &str, name: &str) -> PathBuf {
        self.dir()
            .join(format!("volumes/kubernetes.io~{plugin}/{name}"))
    }

    pub fn empty_dir(&self, name: &str) -> PathBuf {
        self.volume("empty-dir", name)
    }
}
