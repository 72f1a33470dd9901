//! kubelet's own credentials, for a podhold that was given none.

#[cfg(target_os = "linux")]
mod exec_plugin;
#[cfg(target_os = "linux")]
mod kubeconfig;

use jiff::Timestamp;
use kube::Client;
use tracer_core::model::NodePath;

#[cfg(target_os = "linux")]
pub use self::kubeconfig::load;

pub struct KubeletCredentials {
    pub client: Client,
    pub kubeconfig: NodePath,
    /// When an exec plugin's credential stops working.
    pub expires: Option<Timestamp>,
}

/// On Windows podhold does not verify who can change kubelet's files, so it uses none of them.
#[cfg(windows)]
pub async fn load(_: &crate::platform::LocalNode) -> anyhow::Result<Option<KubeletCredentials>> {
    Ok(None)
}
