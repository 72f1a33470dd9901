//! A container's writable layer.

use tracer_core::model::NodePath;
use tracer_core::node::layout::Layer;
use tracer_core::node::observation::ContainerPath;

/// A layer under its name in use, and under the one that it is removed by.
pub fn layer_paths(
    directory: &NodePath,
) -> impl Iterator<Item = (ContainerPath, NodePath)> + use<> {
    let names = Layer::of(directory)
        .into_iter()
        .flat_map(|layer| [layer.directory, layer.renamed]);
    names.map(|name| (ContainerPath::Layer, name))
}
