//! containerd.

use serde::Deserialize;
use serde::de::IgnoredAny;
use tracer_core::model::ContainerId;
use tracer_core::node::layout::OciSpec;
pub use tracer_core::node::layout::toml_setting as setting;
use tracer_core::node::observation::Container;
pub use tracer_core::node::runtimes::SNAPSHOTTER_PREFIX;

use super::bolt::Database;
pub use super::bolt::{MAX_HEAD_LEN, revision};

/// In the state directory: a bundle for each container that has a task.
pub const TASKS: &str = "io.containerd.runtime.v2.task/k8s.io";
pub const PROGRAM: &str = "containerd.exe";
/// Under `%ProgramData%`, with its usual root and state directories.
pub const DATA: &str = "containerd";
/// Under `%ProgramFiles%`.
pub const CONFIG: &str = "containerd/config.toml";
pub const SNAPSHOT_INDEX: &str = "metadata.db";

pub struct Bundle {
    pub container: Container,
    /// It runs in a virtual machine, where the node's process list does not reach.
    pub is_isolated: bool,
}

impl Bundle {
    pub fn parse(id: &ContainerId, config: &[u8]) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Isolation {
            windows: Windows,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Windows {
            hyperv: Option<IgnoredAny>,
        }
        let spec: OciSpec = serde_json::from_slice(config).ok()?;
        let isolation: Isolation = serde_json::from_slice(config).unwrap_or_default();
        Some(Self {
            // The spec's paths are those of Linux. The layer is not in it.
            container: Container {
                paths: Vec::new(),
                ..spec.container(id, None)?
            },
            is_isolated: isolation.windows.hyperv.is_some(),
        })
    }
}

/// The number of each Kubernetes container's snapshot, from a snapshotter's `metadata.db`.
///
/// containerd's API forgets a snapshot before its directory is removed. This file keeps it until
/// then, so it still names the container of a snapshot that has leaked.
pub fn snapshots(index: &[u8]) -> Option<Vec<(ContainerId, u64)>> {
    let database = Database::open(index)?;
    // The buckets are made with the first snapshot.
    let Some(all) = database
        .root()?
        .bucket(b"v1")
        .and_then(|v1| v1.bucket(b"snapshots"))
    else {
        return Some(Vec::new());
    };
    let snapshots = all.buckets().filter_map(|(key, snapshot)| {
        let (_sequence, name) = str::from_utf8(key)
            .ok()?
            .strip_prefix("k8s.io/")?
            .split_once('/')?;
        // The layers of images have names such as `sha256:…`.
        let id = ContainerId::parse(name).filter(|_| !name.contains(':'))?;
        Some((id, varint(snapshot.value(b"id")?)?))
    });
    Some(snapshots.collect())
}

fn varint(bytes: &[u8]) -> Option<u64> {
    let len = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    Some(
        bytes[..len]
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_in_either_kind_of_string() {
        let config = "version = 2\nroot = \"D:\\\\c\\\\root\" # moved\nstate='D:\\c\\state'\n[grpc]\naddress = \"x\"";
        assert_eq!(setting(config, "root").as_deref(), Some(r"D:\c\root"));
        assert_eq!(setting(config, "state").as_deref(), Some(r"D:\c\state"));
        assert_eq!(setting(config, "address"), None);
    }

    #[test]
    fn a_bundle_names_its_pod_and_its_isolation() {
        let id = ContainerId::parse("ab12").unwrap();
        let config = |windows| {
            format!(
                r#"{{"root": {{"path": "/x"}}, "windows": {windows}, "annotations": {{"io.kubernetes.cri.sandbox-uid": "9f00"}}}}"#
            )
        };
        let plain = Bundle::parse(&id, config(r#"{"layerFolders": null}"#).as_bytes()).unwrap();
        assert_eq!(plain.container.uid.as_str(), "9f00");
        assert!(!plain.is_isolated && plain.container.paths.is_empty());
        assert!(
            Bundle::parse(&id, config(r#"{"hyperv": {}}"#).as_bytes())
                .unwrap()
                .is_isolated
        );
        assert!(Bundle::parse(&id, b"{}").is_none());
    }
}
