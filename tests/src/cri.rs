//! What a test tells the `cri-stand-in` program to report: a JSON list of [`Task`] in a file.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A container or a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    /// The sandbox that this belongs to. A sandbox has its own id here.
    pub sandbox_id: String,
    pub pod: PodIdentity,
    /// `None` once it has exited. 0 for a sandbox that is ready without a process, as CRI-O's are.
    pub pid: Option<i32>,
    /// The OCI `config.json`.
    pub spec: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodIdentity {
    pub uid: String,
    pub namespace: String,
    pub name: String,
}

/// The name of every container but the sandbox.
pub const CONTAINER_NAME: &str = "app";

impl Task {
    pub fn is_sandbox(&self) -> bool {
        self.id == self.sandbox_id
    }
}
