//! What the runtimes' own files say of which pod a container and its layer belong to.

mod bolt;
pub mod containerd;
pub mod docker;
mod layer;

pub use self::layer::layer_paths;

pub const DEFAULT_KUBELET_ROOT: &str = r"C:\var\lib\kubelet";
pub const DEFAULT_POD_LOGS: &str = r"C:\var\log\pods";
/// kubelet links each container's log here, whatever its `podLogsDir` is.
pub const LOG_LINKS: &str = r"\var\log\containers";
