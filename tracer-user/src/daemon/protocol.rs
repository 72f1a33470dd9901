//! What the daemon and its client agree on, besides the reports themselves.

use serde::{Deserialize, Serialize};

/// A header of `/v1/why`: whether something blocks a teardown.
pub const BLOCKED: &str = "podhold-blocked";
/// Whether too much of the node could not be read to say that nothing blocks.
pub const INCONCLUSIVE: &str = "podhold-inconclusive";
/// Whether waiting for a retry would add nothing.
pub const SETTLED: &str = "podhold-settled";

/// The route of the snapshot that was kept of a stuck pod. Only the socket has it.
pub const STUCK_SNAPSHOT: &str = "/v1/snapshot";

/// The answer of `/v1/info`.
#[derive(Serialize, Deserialize)]
pub struct Info {
    pub schema: u32,
    pub version: String,
    pub node: String,
    pub kubelet_root: String,
    /// Whether it has credentials for the API server.
    pub api_server: bool,
    /// Whether those are kubelet's.
    #[serde(default)]
    pub kubelet_kubeconfig: bool,
    pub ready: bool,
}
