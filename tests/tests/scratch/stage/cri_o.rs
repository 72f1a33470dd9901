//! A pod as CRI-O runs it.

use std::path::{Path, PathBuf};

use podhold_tests::cri::{CONTAINER_NAME, Task};
use serde_json::{Value, json};

use super::runtime::mount_overlay;
use super::{
    Bundle, Container, Cri, Hierarchy, Naming, Node, Pod, PodCgroup, make_dir, make_file, mounts,
    random_hex, random_uid,
};

const SOCKET: &str = "/run/crio/crio.sock";
const BUNDLES: &str = "/run/containers/storage/overlay-containers";

pub struct CriOPod {
    /// Ready, with [no process] and an empty cgroup.
    ///
    /// [no process]: https://github.com/cri-o/cri-o/blob/f954a17e505f8931e91004403b5f5eac71ab6085/server/sandbox_run_linux.go#L1294-L1302
    pub sandbox: Task,
    pub app: Bundle,
    /// `None` once it has exited. Its rootfs stays mounted until kubelet removes the container.
    pub container: Option<Container>,
    _cgroup: PodCgroup,
}

impl CriOPod {
    pub fn start(node: &Node, pod: &Pod) -> Self {
        let cgroup = PodCgroup::of_kind(pod, Hierarchy::V2, Naming::Systemd("crio"));
        let (container, sandbox_id) = (cgroup.start_container(), random_hex(64));
        make_dir(cgroup.dir.join(format!("crio-{sandbox_id}")));
        let task = |id: &str, kind: &str, name: &str, pid| {
            let layer = node.scratch.join("storage/overlay").join(random_hex(64));
            let rootfs = mount_overlay(&layer, layer.join("merged"));
            let spec = json!({
                "root": {"path": rootfs},
                "linux": {"cgroupsPath": container.cgroups_path.replace(&container.id, id)},
                "annotations": {
                    "io.kubernetes.container.name": name,
                    "io.kubernetes.cri-o.ContainerType": kind,
                    "io.kubernetes.cri-o.SandboxID": sandbox_id,
                    "io.kubernetes.pod.name": pod.name,
                    "io.kubernetes.pod.namespace": pod.namespace,
                    "io.kubernetes.pod.uid": pod.uid,
                },
            });
            let task = Task {
                id: id.to_owned(),
                sandbox_id: sandbox_id.clone(),
                pod: pod.identity(),
                pid: Some(pid),
                spec,
            };
            Bundle { task, rootfs }
        };
        let app = task(
            &container.id,
            "container",
            CONTAINER_NAME,
            container.process.pid(),
        );
        let mut sandbox = task(&sandbox_id, "sandbox", "POD", 0).task;
        let netns = make_file(format!("/run/netns/{}", random_uid()), "");
        mounts::bind("/proc/self/ns/net".as_ref(), &netns);
        let shm = mounts::tmpfs(user_data(&sandbox_id).join("shm"));
        sandbox.spec["linux"]["namespaces"] = json!([{"type": "network", "path": netns}]);
        sandbox.spec["annotations"]["io.kubernetes.cri-o.Spoofed"] = json!("true");
        sandbox.spec["annotations"]["io.kubernetes.cri-o.ShmPath"] = json!(shm);
        for task in [&app.task, &sandbox] {
            // https://github.com/cri-o/cri-o/blob/f954a17e505f8931e91004403b5f5eac71ab6085/server/container_create.go#L949
            make_file(
                user_data(&task.id).join("config.json"),
                Value::to_string(&task.spec),
            );
        }
        Self {
            sandbox,
            app,
            container: Some(container),
            _cgroup: cgroup,
        }
    }

    /// On CRI-O's own socket, which podhold has to find.
    pub fn serve(&self, node: &Node) -> Cri {
        let app = match self.container {
            Some(_) => self.app.task.clone(),
            None => self.app.exited(),
        };
        let tasks = [app, self.sandbox.clone()];
        Cri::start_at(node, SOCKET.as_ref(), ["cri-o", "1.33.2"], &tasks)
    }
}

fn user_data(id: &str) -> PathBuf {
    Path::new(BUNDLES).join(id).join("userdata")
}
