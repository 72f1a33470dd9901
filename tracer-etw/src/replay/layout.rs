//! Where the traced node keeps things, as far as the paths in its capture tell.

use std::collections::{BTreeMap, BTreeSet};

use tracer_core::model::{NodePath, PodName, PodUid};
use tracer_core::node::layout::{ContainerLog, Layer, LayerKind, Roots, parse_log_directory};
use tracer_core::node::observation::{Container, ContainerPath};

use super::options::Options;
use crate::etl::Capture;
use crate::paths::{Aliases, SeenNames, parse};
use crate::runtime::{self, DEFAULT_KUBELET_ROOT, DEFAULT_POD_LOGS, LOG_LINKS};

/// What kubelet keeps in a pod's directory.
const POD_ENTRIES: [&[u8]; 5] = [
    b"volumes",
    b"volume-subpaths",
    b"containers",
    b"plugins",
    b"etc-hosts",
];
const MIN_UID_LEN: usize = 32;

pub struct Layout {
    pub roots: Roots,
    pub aliases: Aliases,
    pub names: SeenNames,
    pub containers: Vec<Container>,
}

impl Layout {
    pub fn of(capture: &Capture, options: &Options) -> Self {
        let texts: BTreeSet<&str> = capture
            .events
            .iter()
            .filter_map(|event| event.body.path())
            .collect();
        let mut aliases = Aliases::default();
        for (device, drive) in &capture.volumes {
            if is_on_drive(&parse(drive)) {
                aliases.add(parse(device), parse(drive));
            }
        }
        let given =
            [&options.kubelet_root, &options.pod_logs].map(|text| text.as_deref().map(parse));
        let mut anchors = Anchors::default();
        for text in &texts {
            anchors.note(&aliases.resolve(text), &given);
        }
        anchors.match_devices(&given, &mut aliases);
        let [kubelet, pod_logs] = given;
        let root =
            |given, found, default| aliases.resolve(&choose(given, found, default).to_text());
        let roots = Roots {
            kubelet: root(kubelet, &anchors.kubelet_roots, DEFAULT_KUBELET_ROOT),
            pod_logs: root(pod_logs, &anchors.log_roots, DEFAULT_POD_LOGS),
        };

        let mut names = SeenNames::default();
        texts
            .iter()
            .for_each(|text| names.learn(&aliases.resolve(text)));
        let paths = texts
            .iter()
            .map(|text| aliases.canonical_path(text, &mut names));
        let containers = containers(paths, &roots);
        Self {
            roots,
            aliases,
            names,
            containers,
        }
    }
}

fn is_on_drive(path: &NodePath) -> bool {
    matches!(path.components().next(), Some([_, b':']))
}

/// The drive or device, and the rest. A path may have neither.
fn split_volume(path: &NodePath) -> (NodePath, NodePath) {
    let volume = path.truncated_to(match path.components().next() {
        Some([_, b':']) => 1,
        Some(b"device") => 2,
        _ => 0,
    });
    let rest = path.below(&volume).unwrap_or_default();
    (volume, rest)
}

/// What was given, with its drive added if need be, or else what was found most often.
fn choose(given: Option<NodePath>, found: &BTreeMap<NodePath, usize>, default: &str) -> NodePath {
    let fits = |path: &NodePath| {
        given
            .as_ref()
            .is_none_or(|given| split_volume(path).1 == *given)
    };
    let likeliest = found
        .iter()
        .filter(|(path, _)| fits(path))
        .max_by_key(|(_, count)| **count);
    let likeliest = likeliest.map(|(path, _)| path.clone());
    likeliest.or(given).unwrap_or_else(|| parse(default))
}

/// The directories that a node has only once, as each was written.
#[derive(Default)]
struct Anchors {
    kubelet_roots: BTreeMap<NodePath, usize>,
    log_roots: BTreeMap<NodePath, usize>,
    layers: BTreeSet<NodePath>,
}

impl Anchors {
    fn note(&mut self, path: &NodePath, [kubelet, logs]: &[Option<NodePath>; 2]) {
        let (volume, rest) = split_volume(path);
        let under = |given: &Option<NodePath>| {
            let tail = split_volume(given.as_ref()?).1;
            rest.is_within(&tail)
                .then(|| path.truncated_to(volume.depth() + tail.depth()))
        };
        let names: Vec<&[u8]> = path.components().collect();
        let is_log_directory = |name| {
            parse_log_directory(name).is_some_and(|(uid, _)| uid.as_str().len() >= MIN_UID_LEN)
        };
        // The first `pods` counts, since a volume may hold a tree like kubelet's.
        let first = (1..names.len()).find_map(|at| match names[at - 1..] {
            [_, b"pods", name, ..] if is_log_directory(name) => {
                Some((None, Some(path.truncated_to(at + 1))))
            }
            [b"kubelet", b"pods", ..] => Some((Some(path.truncated_to(at)), None)),
            [_, b"pods", uid, entry, ..]
                if uid.len() >= MIN_UID_LEN && POD_ENTRIES.contains(&entry) =>
            {
                Some((Some(path.truncated_to(at)), None))
            }
            _ => None,
        });
        let (kubelet_root, log_root) = first.unwrap_or_default();
        for (root, counts) in [
            (under(kubelet).or(kubelet_root), &mut self.kubelet_roots),
            (under(logs).or(log_root), &mut self.log_roots),
        ] {
            if let Some(root) = root {
                *counts.entry(root).or_default() += 1;
            }
        }
        self.layers
            .extend(Layer::of(path).map(|layer| layer.directory));
    }

    /// Kernel-File names devices, while VHDMP and the operator name drives. A device is a drive
    /// if one of these directories is on both.
    fn match_devices(&self, given: &[Option<NodePath>], aliases: &mut Aliases) {
        let mut volumes: BTreeMap<NodePath, BTreeSet<NodePath>> = BTreeMap::new();
        let roots = self.kubelet_roots.keys().chain(self.log_roots.keys());
        for anchor in roots.chain(&self.layers).chain(given.iter().flatten()) {
            let (volume, rest) = split_volume(anchor);
            if volume.depth() > 0 {
                volumes.entry(rest).or_default().insert(volume);
            }
        }
        for volumes in volumes.into_values() {
            let (drives, devices): (Vec<_>, Vec<_>) = volumes.into_iter().partition(is_on_drive);
            if let ([drive], [device]) = (&drives[..], &devices[..]) {
                aliases.add(device.clone(), drive.clone());
            }
        }
    }
}

/// A log link's name has the pod's name and the container's id, and a log directory's has the
/// pod's name and its UID. Docker's directories are named by that id.
fn containers(paths: impl Iterator<Item = NodePath>, roots: &Roots) -> Vec<Container> {
    let (beside_logs, usual) = (roots.container_logs(), split_volume(&parse(LOG_LINKS)).1);
    let is_link_directory =
        |directory: NodePath| directory == beside_logs || split_volume(&directory).1 == usual;
    let mut pods: BTreeMap<Vec<u8>, BTreeMap<PodUid, PodName>> = BTreeMap::new();
    let (mut links, mut docker_roots) = (BTreeSet::new(), BTreeSet::new());
    for path in paths {
        if let Some(rest) = path.below(&roots.pod_logs)
            && let Some((uid, name)) = rest.components().next().and_then(parse_log_directory)
        {
            let prefix = format!("{}_{}_", name.name.as_str(), name.namespace.as_str());
            pods.entry(prefix.into()).or_default().insert(uid, name);
        } else if path.parent().is_some_and(is_link_directory) {
            links.insert(path);
        } else if let Some(layer) =
            Layer::of(&path).filter(|layer| layer.kind != LayerKind::Containerd)
        {
            docker_roots.extend(layer.directory.ancestors().nth(2));
        }
    }
    let of_link = |link: NodePath| {
        let ContainerLog { container, id } = ContainerLog::parse(link.file_name())?;
        let prefix: Vec<&[u8]> = link
            .file_name()
            .split_inclusive(|byte| *byte == b'_')
            .take(2)
            .collect();
        // A StatefulSet's pod comes back under its name, and then the link could be either's.
        let namesakes = pods
            .get(&prefix.concat())
            .filter(|namesakes| namesakes.len() == 1);
        let (uid, pod) = namesakes?.first_key_value()?;
        let mut paths = vec![(ContainerPath::LogLink, link)];
        paths.extend(
            docker_roots
                .iter()
                .take(2)
                .flat_map(|root| runtime::docker::paths(root, &id)),
        );
        Some(Container {
            id,
            uid: uid.clone(),
            is_sandbox: false,
            name: Some(container),
            pod: Some(pod.clone()),
            paths,
        })
    };
    links.into_iter().filter_map(of_link).collect()
}
