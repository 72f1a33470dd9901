//! The pods' directories under the kubelet root.

use std::collections::BTreeMap;

use serde::Deserialize;
use tracer_core::model::{Name, NodePath, PodUid, Volume, VolumeType};
use tracer_core::node::layout::{Roots, parse_hosts};
use tracer_core::node::observation::{BlockVolume, CsiVolume, PodDirectory, VolumeDirectory};

use crate::host::mounts::NodeMounts;

pub fn read(node: &NodeMounts, roots: &Roots) -> BTreeMap<PodUid, PodDirectory> {
    let uids = node
        .fs
        .list(&roots.pods())
        .into_iter()
        .filter_map(PodUid::parse);
    let pods = uids.map(|uid| {
        let directory = read_one(node, roots, &roots.pod(&uid));
        (uid, directory)
    });
    pods.collect()
}

fn list(node: &NodeMounts, directory: &NodePath) -> Vec<Vec<u8>> {
    if node.is_mount_point(directory) {
        Vec::new()
    } else {
        node.fs.list(directory)
    }
}

/// Each `<plugin>/<volume>` in a directory.
fn by_plugin(node: &NodeMounts, directory: &NodePath) -> Vec<(Volume, NodePath)> {
    let mut volumes = Vec::new();
    for plugin in list(node, directory) {
        let of_plugin = directory.join(&plugin);
        let names = list(node, &of_plugin).into_iter();
        volumes.extend(names.map(|name| (Volume::new(&plugin, &name), of_plugin.join(name))));
    }
    volumes.sort_by(|(_, one), (_, other)| one.cmp(other));
    volumes
}

fn read_one(node: &NodeMounts, roots: &Roots, pod: &NodePath) -> PodDirectory {
    let entries = list(node, pod);
    let entry = |name: &str| {
        entries
            .iter()
            .any(|entry| entry == name.as_bytes())
            .then(|| pod.join(name))
    };
    let volumes_in =
        |name| entry(name).map_or_else(Vec::new, |directory| by_plugin(node, &directory));
    let csi = |volume: &Volume, directory: &NodePath| {
        let is_readable = volume.kind == VolumeType::Csi && !node.is_mount_point(directory);
        let text = is_readable.then(|| node.fs.read(&directory.join("vol_data.json")))??;
        parse_volume_data(&text)
    };
    let volumes = volumes_in("volumes")
        .into_iter()
        .map(|(volume, path)| VolumeDirectory {
            state_fault: None,
            csi: csi(&volume, &path),
            volume,
            path,
        });
    let blocks = volumes_in("volumeDevices")
        .into_iter()
        .map(|(volume, _)| BlockVolume {
            csi: csi(
                &volume,
                &roots
                    .csi()
                    .join("volumeDevices")
                    .join(&volume.name)
                    .join("data"),
            ),
            name: volume.name,
        });
    let hosts = entry("etc-hosts").filter(|path| !node.is_mount_point(path));
    PodDirectory {
        has_run: hosts.is_some() || entry("containers").is_some(),
        volumes: volumes.collect(),
        block_volumes: blocks.collect(),
        host_name: hosts.and_then(|path| parse_hosts(&node.fs.read(&path)?)),
    }
}

fn parse_volume_data(text: &[u8]) -> Option<CsiVolume> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct VolumeData {
        driver_name: String,
        #[serde(default)]
        volume_handle: String,
    }
    let data: VolumeData = serde_json::from_slice(text).ok()?;
    Some(CsiVolume {
        driver: Name::new(data.driver_name),
        handle: Name::new(data.volume_handle),
    })
}
