//! What the operator says of a capture.

use tracer_core::model::Name;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// As the traced node has them. What is left out is told from the capture's paths.
    pub kubelet_root: Option<String>,
    pub pod_logs: Option<String>,
    pub node_name: Name,
    pub calls: bool,
    /// Calls that concern no pod get a record too.
    pub all_paths: bool,
}
