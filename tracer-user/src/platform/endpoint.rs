//! Where the container runtime listens.

use std::path::PathBuf;

use tracer_core::model::NodePath;

pub struct RuntimeEndpoint {
    /// As the node has it.
    pub path: NodePath,
    /// As `connect` takes it.
    pub socket: PathBuf,
}
