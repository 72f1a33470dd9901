//! The node's containers: their pods, their layers and their processes.
//!
//! What says whose a container is goes before its layer does, so it is remembered. Each file is
//! read only once, too, since an open file can make the runtime's own rename fail.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use tracer_core::model::{ContainerId, Gap, NodePath, Pid, PodUid};
use tracer_core::node::cgroup::CgroupOwner;
use tracer_core::node::layout::{ContainerLog, Layer, LayerKind, Reader, SCRATCH_DISK, Subject};
use tracer_core::node::observation::{Container, ContainerPath};
use tracer_core::node::runtimes::{JOB_KEEPERS, SNAPSHOTTER_PREFIX, WINDOWS_LAYERS};

use super::programs::RuntimePlaces;
use super::snapshots::SnapshotIndex;
use crate::live::sys::file::os_path;
use crate::live::sys::job;
use crate::live::sys::process::Listed;
use crate::paths::parse;
use crate::runtime::containerd;
use crate::runtime::{docker, layer_paths};

const CONTAINERS: Subject = Subject::Essential("the runtime's containers");
const LAYERS: Subject = Subject::Detail("the containers' layers");
const LINKS: Subject = Subject::Detail("the links to the containers' logs");
/// Docker notes a container's start this soon after its first process is made.
const START_DELAY: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub struct Inventory {
    pub containers: Vec<Container>,
    pub owners: HashMap<Pid, CgroupOwner>,
    /// The pods that run processes which cannot be listed.
    pub with_hidden_processes: BTreeSet<PodUid>,
    pub with_layers: BTreeSet<PodUid>,
    pub unclaimed_layers: Vec<(ContainerId, NodePath)>,
    pub gaps: Vec<Gap>,
}

struct Known {
    container: Container,
    /// Its runtime's own file has been read, and not just its log link.
    is_described: bool,
    /// It has a task, and a virtual machine that the node's process list does not reach.
    is_isolated: bool,
    first_process: Option<(Pid, Timestamp)>,
}

#[derive(Default)]
pub struct Registry {
    known: BTreeMap<ContainerId, Known>,
    /// The containers that are in no pod, and Docker's layers that are an image's.
    foreign: BTreeSet<ContainerId>,
    indexes: HashMap<NodePath, SnapshotIndex>,
}

fn ids_in(reader: Reader, directory: &NodePath) -> BTreeSet<ContainerId> {
    reader
        .list(CONTAINERS, directory)
        .into_iter()
        .filter_map(ContainerId::parse)
        .collect()
}

impl Registry {
    pub fn refresh(
        &mut self,
        reader: Reader,
        links: &NodePath,
        places: &RuntimePlaces,
        processes: &[Listed],
    ) -> Inventory {
        let mut inventory = Inventory::default();
        let tasks = places.containerd_state.join(containerd::TASKS);
        let (with_task, in_docker) = (
            ids_in(reader, &tasks),
            ids_in(reader, &places.docker_containers()),
        );
        with_task.iter().for_each(|id| {
            self.describe(id, &tasks, "config.json", |config| of_bundle(id, config))
        });
        for id in &in_docker {
            self.describe(id, &places.docker_containers(), docker::CONFIG, |config| {
                of_docker(id, config, &places.docker)
            });
        }
        let linked = self.read_links(reader, links);
        let layers = self.layers(reader, places, &mut inventory.gaps);

        let is_listed = |id: &ContainerId| with_task.contains(id) || in_docker.contains(id);
        let layer_ids: BTreeSet<&ContainerId> = layers.values().flatten().collect();
        self.foreign
            .retain(|id| is_listed(id) || layer_ids.contains(id));
        for (directory, id) in &layers {
            let Some(id) = id.as_ref().filter(|id| !self.foreign.contains(id)) else {
                continue;
            };
            match self.known.get_mut(id) {
                Some(known) => add_paths(&mut known.container, layer_paths(directory)),
                None if is_listed(id) => {}
                None if is_of_image(reader, directory) => drop(self.foreign.insert(id.clone())),
                None => inventory
                    .unclaimed_layers
                    .extend(layer_paths(directory).map(|(_, path)| (id.clone(), path))),
            }
        }
        self.known.retain(|id, known| {
            let has_layer = known
                .container
                .paths
                .iter()
                .any(|(_, path)| layers.contains_key(path));
            inventory
                .with_layers
                .extend(has_layer.then(|| known.container.uid.clone()));
            let has_vm = |(kind, layer): &(ContainerPath, NodePath)| {
                *kind == ContainerPath::Layer
                    && os_path(&layer.join(containerd::VM_DIRECTORY)).exists()
            };
            known.is_isolated = with_task.contains(id) && known.container.paths.iter().any(has_vm);
            has_layer || is_listed(id) || linked.contains(id)
        });
        inventory.containers = self
            .known
            .values()
            .map(|known| known.container.clone())
            .collect();
        self.find_processes(processes, &mut inventory);
        inventory
    }

    /// A file that cannot be read is tried again, as the runtime may be writing it.
    fn describe(
        &mut self,
        id: &ContainerId,
        directory: &NodePath,
        file: &str,
        parse: impl FnOnce(&[u8]) -> Option<Known>,
    ) {
        if self.foreign.contains(id) || self.known.get(id).is_some_and(|known| known.is_described) {
            return;
        }
        let config = fs::read(os_path(&directory.join(id.as_str()).join(file))).unwrap_or_default();
        match parse(&config) {
            Some(known) => drop(self.known.insert(id.clone(), known)),
            None if serde_json::from_slice::<serde::de::IgnoredAny>(&config).is_ok()
                && !self.known.contains_key(id) =>
            {
                self.foreign.insert(id.clone());
            }
            None => {}
        }
    }

    /// A link's name has the container's id, and its target the pod's UID.
    fn read_links(&mut self, reader: Reader, directory: &NodePath) -> BTreeSet<ContainerId> {
        let mut linked = BTreeSet::new();
        for link in reader
            .list(LINKS, directory)
            .into_iter()
            .map(|name| directory.join(name))
        {
            let Some(log) = ContainerLog::parse(link.file_name()) else {
                continue;
            };
            let id = log.id.clone();
            let from_target = || {
                let target = parse(&fs::read_link(os_path(&link)).ok()?.to_string_lossy());
                Some(Known {
                    container: log.into_container(&link, &target)?,
                    is_described: false,
                    is_isolated: false,
                    first_process: None,
                })
            };
            if let Some(mut known) = self.known.remove(&id).or_else(from_target) {
                add_paths(&mut known.container, [(ContainerPath::LogLink, link)]);
                self.foreign.remove(&id);
                self.known.insert(id.clone(), known);
                linked.insert(id);
            }
        }
        linked
    }

    /// Each layer that exists under either of its names, with its container if that is on file.
    fn layers(
        &mut self,
        reader: Reader,
        places: &RuntimePlaces,
        gaps: &mut Vec<Gap>,
    ) -> BTreeMap<NodePath, Option<ContainerId>> {
        let layers_in = |parent: NodePath| {
            reader
                .list(LAYERS, &parent)
                .into_iter()
                .filter_map(move |name| Layer::of(&parent.join(name)))
        };
        let mut layers = BTreeMap::new();
        for layer in layers_in(places.docker.join(WINDOWS_LAYERS)) {
            if let LayerKind::Docker(id) = layer.kind {
                layers.insert(layer.directory, Some(id));
            }
        }
        let names = reader.list(LAYERS, &places.containerd).into_iter();
        for name in names.filter(|name| name.starts_with(SNAPSHOTTER_PREFIX.as_bytes())) {
            let snapshotter = places.containerd.join(name);
            let (snapshots, count) = (snapshotter.join("snapshots"), layers.len());
            layers.extend(layers_in(snapshots.clone()).map(|layer| (layer.directory, None)));
            if layers.len() == count {
                continue;
            }
            let index = self.indexes.entry(snapshotter.clone()).or_default();
            if let Err(error) = index.refresh(&snapshotter) {
                gaps.push(Gap::Unread {
                    what: "which pods containerd's snapshots belong to",
                    reason: format!("{}: {error}", snapshotter.join(containerd::SNAPSHOT_INDEX)),
                });
            }
            for (id, number) in &index.numbers {
                layers
                    .entry(snapshots.join(number.to_string()))
                    .and_modify(|owner| *owner = Some(id.clone()));
            }
        }
        layers
    }

    fn find_processes(&self, processes: &[Listed], inventory: &mut Inventory) {
        let mut through_keepers = None;
        let mut denied = 0;
        for (id, known) in &self.known {
            let uid = &known.container.uid;
            let members = match job::members_of(id) {
                Ok(members) => Some(members),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Vec::from_iter(
                    known
                        .first_process
                        .and_then(|first| still_running(first, processes)),
                )),
                Err(_) => through_keepers
                    .get_or_insert_with(|| members_through_keepers(processes))
                    .remove(id),
            };
            denied += usize::from(members.is_none());
            if members.is_none() || known.is_isolated {
                inventory.with_hidden_processes.insert(uid.clone());
            }
            let owner = CgroupOwner {
                uid: uid.clone(),
                container: Some(id.clone()),
                is_monitor: false,
            };
            inventory.owners.extend(
                members
                    .into_iter()
                    .flatten()
                    .map(|pid| (pid, owner.clone())),
            );
        }
        if denied > 0 {
            inventory.gaps.push(Gap::Unread {
                what: "which processes are a pod's own",
                reason: format!(
                    "the jobs of {denied} of the containers cannot be read; run podhold as SYSTEM"
                ),
            });
        }
    }
}

fn of_bundle(id: &ContainerId, config: &[u8]) -> Option<Known> {
    Some(Known {
        container: containerd::parse_bundle(id, config)?,
        is_described: true,
        is_isolated: false,
        first_process: None,
    })
}

fn of_docker(id: &ContainerId, config: &[u8], root: &NodePath) -> Option<Known> {
    let config: docker::Config = serde_json::from_slice(config).ok()?;
    Some(Known {
        container: config.container(root, id)?,
        is_described: true,
        is_isolated: false,
        first_process: config.process(),
    })
}

fn add_paths(
    container: &mut Container,
    paths: impl IntoIterator<Item = (ContainerPath, NodePath)>,
) {
    for path in paths {
        if !container.paths.contains(&path) {
            container.paths.push(path);
        }
    }
}

/// Docker keeps the layers of images beside those of containers, and names them alike.
fn is_of_image(reader: Reader, layer: &NodePath) -> bool {
    // One that cannot be listed may have a disk.
    let has_disk = |(_, name): (_, NodePath)| match reader.files.list(&name) {
        Ok(entries) => entries
            .iter()
            .any(|entry| entry.eq_ignore_ascii_case(SCRATCH_DISK.as_bytes())),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    };
    Layer::of(layer).is_some_and(|layer| layer.kind != LayerKind::Containerd)
        && !layer_paths(layer).any(has_disk)
}

/// A pid is reused soon, so the start time has to fit too.
fn still_running((pid, started): (Pid, Timestamp), processes: &[Listed]) -> Option<Pid> {
    let is_same = |process: &Listed| {
        process.pid == pid && started.duration_since(process.started).abs() < START_DELAY
    };
    processes.iter().any(is_same).then_some(pid)
}

fn members_through_keepers(processes: &[Listed]) -> HashMap<ContainerId, Vec<Pid>> {
    let is_keeper = |process: &&Listed| JOB_KEEPERS.iter().any(|name| process.is(name));
    let keepers: Vec<Pid> = processes
        .iter()
        .filter(is_keeper)
        .map(|process| process.pid)
        .collect();
    job::members_through(&keepers).unwrap_or_default()
}
