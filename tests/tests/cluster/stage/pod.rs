//! A pod on the node, as the API server and the node's files show it.

use std::fs;
use std::path::{Path, PathBuf};

use podhold_tests::Json;
use serde_json::{Value, json};
use xtask::lab::{PodSpec, Service};

use super::node::{self, KUBELET_ROOT, kubectl};

const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

pub struct Pod {
    pub name: String,
    /// As the node knows it, which for a static pod is not the API object's.
    pub uid: String,
}

impl Pod {
    #[track_caller]
    pub fn create(spec: PodSpec) -> Self {
        let metadata = &node::create(spec.manifest())["metadata"];
        Self {
            name: metadata["name"].text().to_owned(),
            uid: metadata["uid"].text().to_owned(),
        }
    }

    /// Creates the pod and waits until it runs.
    #[track_caller]
    pub fn start(spec: PodSpec) -> Self {
        let pod = Self::create(spec);
        pod.await_condition("condition=Ready");
        pod
    }

    /// Creates a pod that cannot start, with one volume mounted and the other's secret missing.
    #[track_caller]
    pub fn create_unmountable(name: &str) -> Self {
        let absent = json!({"secret": {"secretName": "absent"}});
        let spec = PodSpec::named(name).memory_volume("cache");
        let pod = Self::create(spec.volume("secret", absent));
        node::await_log(Service::Kubelet, &[&pod.uid, "MountVolume.SetUp failed"]);
        pod
    }

    /// Sends the delete request, and does not wait.
    pub fn delete(&self) {
        kubectl(&["delete", "pod", &self.name, "--wait=false"]);
    }

    #[track_caller]
    pub fn await_condition(&self, condition: &str) {
        node::await_object(&format!("pod/{}", self.name), condition);
    }

    /// Waits until the field of the pod's status at `path` has `value`.
    #[track_caller]
    pub fn await_status(&self, path: &str, value: &str) {
        self.await_condition(&format!("jsonpath={{.status.{path}}}={value}"));
    }

    /// Waits until both the API object and the directory have gone.
    #[track_caller]
    pub fn await_gone(&self) {
        self.await_condition("delete");
        node::await_removal(&self.dir());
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

    pub fn log_dir(&self) -> PathBuf {
        format!("/var/log/pods/default_{}_{}", self.name, self.uid).into()
    }

    /// The pod's cgroup in each hierarchy where it has one.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        let name = format!("kubepods/besteffort/pod{}", self.uid);
        let dirs = node::cgroup_hierarchies()
            .into_iter()
            .map(|root| root.join(&name));
        dirs.filter(|dir| dir.exists()).collect()
    }

    /// containerd's directory for the running container.
    pub fn bundle(&self) -> PathBuf {
        let object = self.object();
        let id = object["status"]["containerStatuses"][0]["containerID"].text();
        Path::new(TASKS).join(id.trim_start_matches("containerd://"))
    }

    /// The container's first process.
    pub fn pid(&self) -> i32 {
        fs::read_to_string(self.bundle().join("init.pid"))
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn shim_pid(&self) -> i32 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
        parent.unwrap().trim().parse().unwrap()
    }
}
