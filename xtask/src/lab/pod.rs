//! Manifests for pods that run in a lab.

use serde_json::{Value, json};

use super::layout::{IMAGE, NODE_NAME};

/// A pod in the namespace `default` with one container, `app`. Unless told otherwise, it idles
/// and exits promptly on SIGTERM.
pub struct PodSpec(Value);

impl PodSpec {
    pub fn named(name: &str) -> Self {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "nodeName": NODE_NAME,
                "volumes": [],
                "containers": [{"name": "app", "image": IMAGE, "volumeMounts": []}],
            },
        });
        Self(manifest).running("trap 'exit 0' TERM; sleep infinity & wait")
    }

    /// Replaces what the container runs with a shell script.
    pub fn running(self, script: &str) -> Self {
        self.container("command", json!(["sh", "-c", script]))
    }

    /// Adds the volume `name` from `source`, mounted at `/NAME`.
    pub fn volume(mut self, name: &str, mut source: Value) -> Self {
        source["name"] = name.into();
        push(&mut self.0["spec"]["volumes"], source);
        self.mount(json!({"name": name, "mountPath": format!("/{name}")}))
    }

    /// Adds an emptyDir that is a tmpfs mount.
    pub fn memory_volume(self, name: &str) -> Self {
        self.volume(name, json!({"emptyDir": {"medium": "Memory"}}))
    }

    /// Adds an emptyDir that is a plain directory.
    pub fn disk_volume(self, name: &str) -> Self {
        self.volume(name, json!({"emptyDir": {}}))
    }

    /// Adds a directory of the node, at the same path and with this `mountPropagation`.
    pub fn host_path(mut self, name: &str, path: &str, propagation: &str) -> Self {
        let volume = json!({"name": name, "hostPath": {"path": path}});
        push(&mut self.0["spec"]["volumes"], volume);
        self.mount(json!({"name": name, "mountPath": path, "mountPropagation": propagation}))
    }

    /// Adds to the container's `volumeMounts`.
    pub fn mount(mut self, mount: Value) -> Self {
        push(&mut self.0["spec"]["containers"][0]["volumeMounts"], mount);
        self
    }

    pub fn grace_seconds(self, seconds: u32) -> Self {
        self.spec("terminationGracePeriodSeconds", seconds.into())
    }

    /// Sets a field of `metadata`.
    pub fn metadata(mut self, field: &str, value: Value) -> Self {
        self.0["metadata"][field] = value;
        self
    }

    /// Sets a field of `spec`.
    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.0["spec"][field] = value;
        self
    }

    /// Sets a field of the container.
    pub fn container(mut self, field: &str, value: Value) -> Self {
        self.0["spec"]["containers"][0][field] = value;
        self
    }

    pub fn manifest(&self) -> &Value {
        &self.0
    }
}

fn push(list: &mut Value, item: Value) {
    if let Value::Array(items) = list {
        items.push(item);
    }
}
