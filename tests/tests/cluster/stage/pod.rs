//! A pod on the node, as the API server and the node's files show it.

use std::fs;
use std::path::{Path, PathBuf};

use podhold_tests::Json;
use serde_json::{Value, json};
use tracer_core::diagnosis::thresholds::REACTION_TIME;
use xtask::lab::layout::{NODE_NAME, STATIC_PODS};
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
        Self::of(&node::create(spec.manifest()))
    }

    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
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

    /// Starts a static pod, and returns it with its manifest.
    #[track_caller]
    pub fn start_static(spec: PodSpec) -> (Self, PathBuf) {
        let name = spec.manifest()["metadata"]["name"].text();
        let manifest = Path::new(STATIC_PODS).join(format!("{name}.json"));
        // kubelet passes over a hidden file, so it never reads half a manifest.
        let draft = manifest.with_file_name(format!(".{name}.json"));
        fs::write(&draft, spec.manifest().to_string()).unwrap();
        fs::rename(draft, &manifest).unwrap();

        let mut pod = Self {
            name: format!("{name}-{NODE_NAME}"),
            uid: String::new(),
        };
        pod.await_condition("create");
        pod.await_condition("condition=Ready");
        let metadata = &pod.object()["metadata"];
        pod.uid = metadata["annotations"]["kubernetes.io/config.hash"]
            .text()
            .to_owned();
        assert_ne!(metadata["uid"].text(), pod.uid);
        (pod, manifest)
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

    /// Waits until kubelet has begun to stop a container.
    #[track_caller]
    pub fn await_stop_request(&self) {
        node::await_log(Service::Kubelet, &[&self.uid, "Killing container"]);
    }

    /// Waits until the runtime has sent SIGKILL, and it has had time to work.
    #[track_caller]
    pub fn await_futile_sigkill(&self) {
        node::await_log(
            Service::Containerd,
            &["Kill container", &self.container_id()],
        );
        node::outlast(REACTION_TIME);
    }

    /// Waits until kubelet keeps failing to tear down one of the volumes.
    #[track_caller]
    pub fn await_volume_errors(&self) {
        node::await_repeated(
            Service::Kubelet,
            &[&self.uid, "UnmountVolume.TearDown failed"],
        );
    }

    /// Waits until nothing of the pod is left for the node to do.
    #[track_caller]
    pub fn await_cgroup_removal(&self) {
        node::poll("the pod's cgroup to go", || {
            self.cgroups().is_empty().then_some(())
        });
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

    fn container_id(&self) -> String {
        let object = self.object();
        let id = object["status"]["containerStatuses"][0]["containerID"].text();
        id.trim_start_matches("containerd://").to_owned()
    }

    /// containerd's directory for the running container.
    pub fn bundle(&self) -> PathBuf {
        Path::new(TASKS).join(self.container_id())
    }

    /// The container's first process.
    pub fn pid(&self) -> i32 {
        first_process(&self.bundle())
    }

    pub fn sandbox_pid(&self) -> i32 {
        let config: Value = fs::read_to_string(self.bundle().join("config.json"))
            .unwrap()
            .parse()
            .unwrap();
        first_process(
            &Path::new(TASKS).join(config["annotations"]["io.kubernetes.cri.sandbox-id"].text()),
        )
    }

    pub fn shim_pid(&self) -> i32 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
        parent.unwrap().trim().parse().unwrap()
    }
}

fn first_process(bundle: &Path) -> i32 {
    fs::read_to_string(bundle.join("init.pid"))
        .unwrap()
        .parse()
        .unwrap()
}
