//! What a container runtime keeps on disk, and a stand-in for its CRI server.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use podhold_tests::cri::{CONTAINER_NAME, Task};
use podhold_tests::{Running, eventually};
use serde_json::json;

use super::{Container, Node, Pod, make_dir, make_file, mounts, random_hex, random_uid};

const STAND_IN: &str = env!("CARGO_BIN_EXE_cri-stand-in");
const LOG: &str = "log/containerd.log";

/// containerd's state directory.
pub struct RuntimeState {
    dir: PathBuf,
    snapshots: PathBuf,
}

/// A container or sandbox as the runtime has it.
pub struct Bundle {
    pub task: Task,
    /// An overlay, with a file `data`.
    pub rootfs: PathBuf,
}

impl RuntimeState {
    pub fn new(node: &mut Node) -> Self {
        let dir = node.outside("run/containerd");
        node.podhold.set("--runtime-state", &dir);
        Self {
            dir,
            snapshots: node.outside("snapshots"),
        }
    }

    pub fn container(&self, pod: &Pod, container: &Container) -> Bundle {
        let dir = self.bundle_dir("k8s.io", container);
        let mut bundle = self.bundle(pod, container, dir.join("rootfs"));
        bundle.task.spec["root"]["path"] = json!("rootfs");
        bundle.write_to(&dir);
        bundle
    }

    /// Also gives the mount that stands for the sandbox's network namespace.
    pub fn sandbox(&self, pod: &Pod, container: &Container) -> (Bundle, PathBuf) {
        let netns = make_file(format!("/run/netns/cni-{}", random_uid()), "");
        mounts::bind("/proc/self/ns/net".as_ref(), &netns);
        let mut bundle = self.container(pod, container);
        let task = &mut bundle.task;
        task.sandbox_id = task.id.clone();
        task.spec["linux"]["namespaces"] = json!([{"type": "network", "path": netns}]);
        let annotations = task.spec["annotations"].as_object_mut().unwrap();
        annotations["io.kubernetes.cri.container-type"] = json!("sandbox");
        annotations["io.kubernetes.cri.sandbox-id"] = json!(task.id);
        annotations.remove("io.kubernetes.cri.container-name");
        bundle.write_to(&self.bundle_dir("k8s.io", container));
        (bundle, netns)
    }

    pub fn sandbox_shm(&self, sandbox: &Container) -> PathBuf {
        let sandboxes = self.dir.join("io.containerd.grpc.v1.cri/sandboxes");
        mounts::tmpfs(sandboxes.join(&sandbox.id).join("shm"))
    }

    /// Docker keeps the root elsewhere, and only the cgroup's name tells the pod.
    pub fn docker_container(&self, pod: &Pod, container: &Container) -> Bundle {
        let mut bundle = self.bundle(pod, container, self.merged_layer("docker/overlay2"));
        bundle.task.spec["annotations"] = json!({});
        bundle.write_to(&self.bundle_dir("moby", container));
        bundle
    }

    /// CRI-O leaves nothing in containerd's directory, so only CRI tells the pod.
    pub fn crio_container(&self, pod: &Pod, container: &Container) -> Bundle {
        self.bundle(
            pod,
            container,
            self.merged_layer("containers/storage/overlay"),
        )
    }

    fn merged_layer(&self, store: &str) -> PathBuf {
        self.snapshots
            .join(store)
            .join(random_hex(64))
            .join("merged")
    }

    fn bundle_dir(&self, namespace: &str, container: &Container) -> PathBuf {
        let tasks = self.dir.join("io.containerd.runtime.v2.task");
        tasks.join(namespace).join(&container.id)
    }

    fn bundle(&self, pod: &Pod, container: &Container, rootfs: PathBuf) -> Bundle {
        let snapshot = self.snapshots.join(&container.id);
        let layers = ["lower", "upper", "work"]
            .map(|layer| format!("{layer}dir={}", make_dir(snapshot.join(layer)).display()));
        make_file(snapshot.join("lower/data"), [0; 4096]);
        mounts::mount("overlay", &rootfs, "overlay", &layers.join(","));
        let sandbox_id = format!("{:0<64}", pod.uid.replace('-', ""));
        let spec = json!({
            "ociVersion": "1.0.2",
            "root": {"path": rootfs},
            "linux": {"cgroupsPath": container.cgroups_path},
            "annotations": {
                "io.kubernetes.cri.container-name": CONTAINER_NAME,
                "io.kubernetes.cri.container-type": "container",
                "io.kubernetes.cri.sandbox-id": sandbox_id,
                "io.kubernetes.cri.sandbox-name": pod.name,
                "io.kubernetes.cri.sandbox-namespace": pod.namespace,
                "io.kubernetes.cri.sandbox-uid": pod.uid,
            },
        });
        let task = Task {
            id: container.id.clone(),
            sandbox_id,
            pod: pod.identity(),
            pid: Some(container.process.pid()),
            spec,
        };
        Bundle { task, rootfs }
    }
}

impl Bundle {
    /// The task as the runtime reports it once it knows of the exit.
    pub fn exited(&self) -> Task {
        Task {
            pid: None,
            ..self.task.clone()
        }
    }

    fn write_to(&self, dir: &Path) {
        make_file(dir.join("init.pid"), self.task.pid.unwrap().to_string());
        make_file(dir.join("config.json"), self.task.spec.to_string());
    }
}

/// Dropping it leaves a socket that refuses connections.
pub struct Cri {
    pub server: Running,
    pub socket: PathBuf,
    log: PathBuf,
}

impl Cri {
    /// Reports `tasks`, and a stopped sandbox for each container whose own is not among them.
    pub fn start(node: &mut Node, tasks: &[Task]) -> Self {
        Self::launch(node, tasks, Command::new(STAND_IN))
    }

    /// With its standard error in a file, which podhold takes for the runtime's log.
    pub fn start_logging(node: &mut Node, tasks: &[Task]) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$@" 2>>"$0""#]);
        shell.arg(node.scratch.join(LOG)).arg(STAND_IN);
        let cri = Self::launch(node, tasks, shell);
        cri.log_info("containerd successfully booted in 0.031s");
        cri
    }

    /// Adds a line to that log, as containerd would.
    pub fn log_info(&self, message: &str) {
        let mut log = fs::File::options().append(true).open(&self.log).unwrap();
        let now = jiff::Timestamp::now();
        writeln!(log, r#"time="{now:.9}" level=info msg="{message}""#).unwrap();
    }

    fn launch(node: &mut Node, tasks: &[Task], mut command: Command) -> Self {
        let mut tasks = tasks.to_vec();
        for task in tasks.clone() {
            if !tasks.iter().any(|known| known.id == task.sandbox_id) {
                let id = task.sandbox_id.clone();
                tasks.push(Task {
                    id,
                    pid: None,
                    spec: json!({}),
                    ..task
                });
            }
        }
        let [socket, file] = ["cri.sock", "tasks.json"].map(|name| node.scratch.join(name));
        fs::write(&file, json!(tasks).to_string()).unwrap();

        let server = Running::start(command.arg(&socket).arg(file).stdin(Stdio::piped()));
        eventually("the CRI socket", || UnixStream::connect(&socket).ok());
        node.podhold
            .set("--runtime-endpoint", format!("unix://{}", socket.display()));
        Self {
            server,
            socket,
            log: node.scratch.join(LOG),
        }
    }
}
