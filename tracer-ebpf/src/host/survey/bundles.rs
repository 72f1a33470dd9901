//! The OCI bundles of the runtime's containers, which tie paths without a UID to their pod.

use std::collections::HashMap;

use tracer_core::model::{ContainerId, NodePath};
use tracer_core::node::layout::OciSpec;
use tracer_core::node::observation::{Container, ContainerPath};

use crate::host::discovery::{LinuxHost, TASKS};
use crate::host::fs::NodeFs;

/// containerd's namespaces for its CRI plugin and for Docker.
const NAMESPACES: [&str; 2] = ["k8s.io", "moby"];
const SANDBOXES: &str = "io.containerd.grpc.v1.cri/sandboxes";
const CRIO_CONTAINERS: &str = "/run/containers/storage/overlay-containers";

/// A bundle never changes, so each is parsed once.
#[derive(Default)]
pub struct Bundles(HashMap<NodePath, Option<Container>>);

/// The directories that have a bundle for each container, and where in it its spec is.
fn bundle_directories(node: &LinuxHost) -> Vec<(NodePath, &'static str)> {
    let state = node.runtime_state();
    let of_containerd = state
        .iter()
        .flat_map(|state| NAMESPACES.map(|namespace| (state.join(TASKS).join(namespace), "")));
    let is_crio = node
        .runtime_endpoint()
        .is_some_and(|endpoint| endpoint.path.file_name() == b"crio.sock");
    of_containerd
        .chain(is_crio.then(|| (NodePath::new(CRIO_CONTAINERS), "userdata")))
        .collect()
}

/// The outer `None` is for a spec that is not all there yet.
fn read_bundle(
    node: &LinuxHost,
    fs: &NodeFs,
    id: &ContainerId,
    bundle: &NodePath,
) -> Option<Option<Container>> {
    let spec: OciSpec = serde_json::from_slice(&fs.read(&bundle.join("config.json"))?).ok()?;
    Some(spec.container(id, Some(bundle)).map(|mut container| {
        if let Some(state) = node.runtime_state().filter(|_| container.is_sandbox) {
            container.paths.push((
                ContainerPath::Shm,
                state.join(SANDBOXES).join(id.as_str()).join("shm"),
            ));
        }
        node.canonicalize(&mut container);
        container
    }))
}

impl Bundles {
    pub fn read(&mut self, node: &LinuxHost, fs: &NodeFs) -> Vec<Container> {
        let mut earlier = std::mem::take(&mut self.0);
        for (directory, inside) in bundle_directories(node) {
            for id in fs
                .list(&directory)
                .into_iter()
                .filter_map(ContainerId::parse)
            {
                let bundle = directory.join(id.as_str()).join(inside);
                if let Some(container) = earlier
                    .remove(&bundle)
                    .or_else(|| read_bundle(node, fs, &id, &bundle))
                {
                    self.0.insert(bundle, container);
                }
            }
        }
        self.0.values().flatten().cloned().collect()
    }
}

pub fn find(node: &LinuxHost, id: &ContainerId) -> Option<Container> {
    let (fs, mut bundle_directories) = (node.fs(), bundle_directories(node).into_iter());
    bundle_directories.find_map(|(directory, inside)| {
        read_bundle(node, &fs, id, &directory.join(id.as_str()).join(inside))?
    })
}
