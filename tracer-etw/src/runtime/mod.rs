//! What the runtimes' own files say of which pod a container and its layer belong to.

mod bolt;
pub mod containerd;
pub mod docker;

use tracer_core::layout::Layer;
use tracer_core::observation::ContainerPath;
use tracer_core::path::NodePath;

pub const DEFAULT_KUBELET_ROOT: &str = r"C:\var\lib\kubelet";
pub const DEFAULT_POD_LOGS: &str = r"C:\var\log\pods";

/// A layer under its name in use, and under the one that it is removed by.
pub fn layer_paths(
    directory: &NodePath,
) -> impl Iterator<Item = (ContainerPath, NodePath)> + use<> {
    let names = Layer::of(directory)
        .into_iter()
        .flat_map(|layer| [layer.directory, layer.renamed]);
    names.map(|name| (ContainerPath::Layer, name))
}
