//! containerd.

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
/// In a sandbox's snapshot, for the disk of its virtual machine ([source]). Nothing else on disk
/// shows Hyper-V isolation, since the shim adds `windows.hyperv` to the spec only in memory.
///
/// [source]: https://github.com/microsoft/hcsshim/blob/7c9ff7f4/cmd/containerd-shim-runhcs-v1/pod.go
pub const VM_DIRECTORY: &str = "vm";

/// The container that a bundle's `config.json` describes.
pub fn parse_bundle(id: &ContainerId, config: &[u8]) -> Option<Container> {
    let spec: OciSpec = serde_json::from_slice(config).ok()?;
    // The spec's paths are those of Linux. The layer is not in it.
    Some(Container {
        paths: Vec::new(),
        ..spec.container(id, None)?
    })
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
    fn a_bundle_names_its_pod() {
        let id = ContainerId::parse("ab12").unwrap();
        let config = r#"{"root": {"path": "/x"}, "windows": {"layerFolders": null},
            "annotations": {"io.kubernetes.cri.sandbox-uid": "9f00"}}"#;
        let container = parse_bundle(&id, config.as_bytes()).unwrap();
        assert_eq!((container.uid.as_str(), container.paths.len()), ("9f00", 0));
        assert!(parse_bundle(&id, b"{}").is_none());
    }
}
