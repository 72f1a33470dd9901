//! The pods' directories under the kubelet root.

use std::collections::BTreeMap;

use serde::Deserialize;
use tracer_core::id::{Name, PodUid};
use tracer_core::layout::{Roots, Volume, VolumeType};
use tracer_core::observation::{BlockVolume, CsiVolume, HostName, PodDirectory, VolumeDirectory};
use tracer_core::path::NodePath;

use super::Surveyed;

pub fn read(node: &Surveyed, roots: &Roots) -> BTreeMap<PodUid, PodDirectory> {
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

fn list(node: &Surveyed, directory: &NodePath) -> Vec<Vec<u8>> {
    match node.is_mount_point(directory) {
        true => Vec::new(),
        false => node.fs.list(directory),
    }
}

/// Each `<plugin>/<volume>` in a directory.
fn by_plugin(node: &Surveyed, directory: &NodePath) -> Vec<(Volume, NodePath)> {
    let mut volumes = Vec::new();
    for plugin in list(node, directory) {
        let of_plugin = directory.join(&plugin);
        let names = list(node, &of_plugin).into_iter();
        volumes.extend(names.map(|name| (Volume::new(&plugin, &name), of_plugin.join(name))));
    }
    volumes.sort_by(|(_, one), (_, other)| one.cmp(other));
    volumes
}

fn read_one(node: &Surveyed, roots: &Roots, pod: &NodePath) -> PodDirectory {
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

/// After its fixed lines, kubelet writes `IP [<host>.<subdomain>.<namespace>.svc.<domain>] <host>`.
fn parse_hosts(text: &[u8]) -> Option<HostName> {
    let text = String::from_utf8_lossy(text);
    let mut lines = text.lines();
    // With the host's network, the file is a copy of the node's.
    if lines.next()? != "# Kubernetes-managed hosts file." {
        return None;
    }
    let mut entries = lines
        .take_while(|line| !line.starts_with('#'))
        .map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>());
    let is_fixed = |name: &&str| *name == "localhost" || name.starts_with("ip6-");
    let names = entries.find(|names| !names.is_empty() && !names.iter().any(is_fixed))?;
    let labels: Vec<&str> = names[0].split('.').collect();
    let namespace = match labels[..] {
        [_, _, namespace, "svc", ..] => Some(Name::new(namespace)),
        _ => None,
    };
    Some(HostName {
        name: Name::new(names.last()?),
        namespace,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXED: &str = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\nfe00::2\tip6-allrouters\n";

    fn parse(rest: &str) -> Option<(Name, Option<Name>)> {
        parse_hosts(format!("{FIXED}{rest}").as_bytes()).map(|host| (host.name, host.namespace))
    }

    #[test]
    fn the_hosts_file_gives_a_name_and_with_a_subdomain_a_namespace() {
        assert_eq!(parse("10.0.0.5\tweb-0\n"), Some((Name::new("web-0"), None)));
        let full = "10.0.0.5\tweb-0.web.shop.svc.cluster.local\tweb-0\n";
        assert_eq!(
            parse(full),
            Some((Name::new("web-0"), Some(Name::new("shop"))))
        );
    }

    #[test]
    fn aliases_and_the_nodes_own_file_give_none() {
        assert_eq!(
            parse("\n# Entries added by HostAliases.\n10.1.1.1\tdb\n"),
            None
        );
        assert_eq!(
            parse_hosts(b"# Kubernetes-managed hosts file (host network).\n10.0.0.1 node-1\n"),
            None
        );
    }
}
