//! Docker and Mirantis Container Runtime.

use jiff::Timestamp;
use serde::Deserialize;
use tracer_core::model::{ContainerId, Name, NodePath, Pid, PodName, PodUid};
use tracer_core::node::observation::{Container, ContainerPath};
use tracer_core::node::runtimes::WINDOWS_LAYERS;

use super::layer::layer_paths;

pub const PROGRAM: &str = "dockerd.exe";
/// Its usual data directory and configuration, under `%ProgramData%`.
pub const DATA: &str = "docker";
pub const DAEMON_CONFIG: &str = "docker/config/daemon.json";
pub const CONTAINERS: &str = "containers";
pub const CONFIG: &str = "config.v2.json";
const SANDBOX_NAME: &str = "POD";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    name: String,
    #[serde(default)]
    state: State,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct State {
    running: bool,
    pid: u32,
    started_at: Option<Timestamp>,
}

/// The container's layer, and the directory that has the real file behind its pod's log.
pub fn paths(root: &NodePath, id: &ContainerId) -> Vec<(ContainerPath, NodePath)> {
    let logs = (
        ContainerPath::LogLink,
        root.join(CONTAINERS).join(id.as_str()),
    );
    let layer = root.join(WINDOWS_LAYERS).join(id.as_str());
    layer_paths(&layer).chain([logs]).collect()
}

impl Config {
    /// `None` unless kubelet named it: `k8s_<container>_<pod>_<namespace>_<uid>_<attempt>`.
    pub fn container(&self, root: &NodePath, id: &ContainerId) -> Option<Container> {
        let parts: Vec<&str> = self.name.trim_start_matches('/').split('_').collect();
        let ["k8s", container, name, namespace, uid, _attempt, ..] = parts[..] else {
            return None;
        };
        let is_sandbox = container == SANDBOX_NAME;
        Some(Container {
            id: id.clone(),
            uid: PodUid::parse(uid)?,
            is_sandbox,
            name: (!is_sandbox).then(|| Name::new(container)),
            pod: Some(PodName {
                namespace: Name::new(namespace),
                name: Name::new(name),
            }),
            paths: paths(root, id),
        })
    }

    /// Its first process and when that started, if Docker last knew it to run.
    pub fn process(&self) -> Option<(Pid, Timestamp)> {
        let State {
            running,
            pid,
            started_at,
        } = self.state;
        started_at
            .filter(|_| running)
            .map(|started| (Pid(pid), started))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(name: &str) -> Option<Container> {
        let config: Config = serde_json::from_value(serde_json::json!({"Name": name})).unwrap();
        config.container(
            &NodePath::windows("C:/docker"),
            &ContainerId::parse("ab12").unwrap(),
        )
    }

    #[test]
    fn the_name_gives_the_pod_and_the_id_gives_the_paths() {
        let app = container("/k8s_app_web-0_shop_9f00-e058_3_1b2c").unwrap();
        assert_eq!(
            (app.uid.as_str(), app.name),
            ("9f00-e058", Some(Name::new("app")))
        );
        let paths: Vec<_> = app.paths.iter().map(|(_, path)| path.to_string()).collect();
        assert_eq!(
            paths,
            [
                r"C:\docker\windowsfilter\ab12",
                r"C:\docker\windowsfilter\ab12-removing",
                r"C:\docker\containers\ab12"
            ]
        );
        assert!(
            container("/k8s_POD_web-0_shop_9f00-e058_0")
                .unwrap()
                .is_sandbox
        );
        assert!(container("/eager_turing").is_none());
    }
}
