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

/// Its name and version, as CRI gives them.
pub const CONTAINERD: [&str; 2] = ["containerd", "v1.7.27"];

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
        Self::at(node, dir)
    }

    /// At a place that podhold has to find.
    pub fn at(node: &Node, dir: PathBuf) -> Self {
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

    /// Also gives the mount that stands for the sandbox's [network namespace].
    ///
    /// [network namespace]: https://github.com/containerd/containerd/blob/301026e58c619e63d09c0ec411012e54c0124b03/pkg/netns/netns_linux.go#L71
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
        let rootfs = mount_overlay(&self.snapshots.join(&container.id), rootfs);
        let sandbox_id = format!("{:0<64}", pod.uid.replace('-', ""));
        // https://github.com/containerd/containerd/blob/301026e58c619e63d09c0ec411012e54c0124b03/internal/cri/annotations/annotations.go#L36-L70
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

/// A root file system with a file `data`, whose layers are in `snapshot`.
pub(super) fn mount_overlay(snapshot: &Path, rootfs: PathBuf) -> PathBuf {
    let data = make_file(snapshot.join("lower/data"), [0; 4096]);
    mount_layers(data.parent().unwrap(), snapshot, &rootfs);
    rootfs
}

/// From now on, what is written under `directory` goes to `snapshot`.
pub(super) fn mount_over(directory: &Path, snapshot: &Path) {
    mount_layers(directory, snapshot, directory);
}

fn mount_layers(lower: &Path, snapshot: &Path, target: &Path) {
    let [upper, work] = ["upper", "work"].map(|layer| make_dir(snapshot.join(layer)));
    let [lower, upper, work] = [lower, &upper, &work].map(Path::display);
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work}");
    mounts::mount("overlay", target, "overlay", &options);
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
        Self::start_given(node, tasks, Command::new(STAND_IN))
    }

    /// With its standard error in a file, which podhold takes for the runtime's log.
    pub fn start_logging(node: &mut Node, tasks: &[Task]) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$@" 2>>"$0""#]);
        shell.arg(node.scratch.join(LOG)).arg(STAND_IN);
        let cri = Self::start_given(node, tasks, shell);
        cri.log_info("containerd successfully booted in 0.031s");
        cri
    }

    /// Adds a line to that log, as containerd would.
    pub fn log_info(&self, message: &str) {
        let mut log = fs::File::options().append(true).open(&self.log).unwrap();
        let now = jiff::Timestamp::now();
        writeln!(log, r#"time="{now:.9}" level=info msg="{message}""#).unwrap();
    }

    /// On a socket that podhold has to find. `runtime` is its name and its version.
    pub fn start_at(node: &Node, socket: &Path, runtime: [&str; 2], tasks: &[Task]) -> Self {
        make_dir(socket.parent().unwrap());
        let _ = fs::remove_file(socket);
        Self::launch(node, socket.into(), runtime, tasks, Command::new(STAND_IN))
    }

    fn start_given(node: &mut Node, tasks: &[Task], command: Command) -> Self {
        let socket = node.scratch.join("containerd.sock");
        node.podhold
            .set("--runtime-endpoint", format!("unix://{}", socket.display()));
        Self::launch(node, socket, CONTAINERD, tasks, command)
    }

    fn launch(
        node: &Node,
        socket: PathBuf,
        runtime: [&str; 2],
        tasks: &[Task],
        mut command: Command,
    ) -> Self {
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
        let file = node.scratch.join("tasks.json");
        fs::write(&file, json!(tasks).to_string()).unwrap();

        command.arg(&socket).arg(file).args(runtime);
        let server = Running::start(command.stdin(Stdio::piped()));
        eventually("the CRI socket", || UnixStream::connect(&socket).ok());
        Self {
            server,
            socket,
            log: node.scratch.join(LOG),
        }
    }
}
