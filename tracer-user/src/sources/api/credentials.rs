//! The credentials that podhold is given: `--kubeconfig`, or its pod's service account.
//!
//! `KUBECONFIG` and `~/.kube` are not read, as they may be of another cluster than this node's.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;

use crate::cli::NodeArgs;
use crate::sources::error::root_cause;

/// `None` if there are none.
pub async fn given(args: &NodeArgs) -> Result<Option<Client>> {
    let Some(path) = &args.kubeconfig else {
        let config = Config::incluster().ok();
        let config = match config {
            None => of_host_process_pod().await?,
            config => config,
        };
        let client = config.map(client).transpose();
        return client.context("the pod's service account cannot be used");
    };
    let client = read(path).await.and_then(client);
    client.map(Some).with_context(|| unusable(path))
}

/// With containerd 1.6 or Server 2019, a HostProcess container has its volumes only under the
/// directory that this variable names.
async fn of_host_process_pod() -> Result<Option<Config>> {
    let variables = [
        "CONTAINER_SANDBOX_MOUNT_POINT",
        "KUBERNETES_SERVICE_HOST",
        "KUBERNETES_SERVICE_PORT",
    ];
    let [Ok(sandbox), Ok(host), Ok(port)] = variables.map(std::env::var) else {
        return Ok(None);
    };
    let account = Path::new(&sandbox).join("var/run/secrets/kubernetes.io/serviceaccount");
    if !account.exists() {
        return Ok(None);
    }
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host
    };
    let cluster = json!({
        "server": format!("https://{host}:{port}"),
        "certificate-authority": account.join("ca.crt"),
    });
    let kubeconfig = serde_json::from_value(json!({
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": account.join("token")}}],
    }))?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    Ok(Some(config.context(
        "the HostProcess pod's service account cannot be used",
    )?))
}

/// Fails if `--kubeconfig`, or a file that it names, cannot be read. It runs no plugin.
pub async fn check_kubeconfig(args: &NodeArgs) -> Result<()> {
    let Some(path) = &args.kubeconfig else {
        return Ok(());
    };
    let checked = read(path).await.and_then(|mut config| {
        config.auth_info.exec = None;
        config.auth_info.auth_provider = None;
        client(config)
    });
    checked.map(drop).with_context(|| unusable(path))
}

fn unusable(path: &Path) -> String {
    format!("--kubeconfig {} cannot be used", path.display())
}

async fn read(path: &Path) -> Result<Config> {
    // The files that it names are read again later, from another working directory.
    let kubeconfig = Kubeconfig::read_from(std::path::absolute(path)?)
        .map_err(|error| anyhow!(root_cause(&error)))?;
    Ok(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
}

pub fn client(mut config: Config) -> Result<Client> {
    // Each caller has its own back-off, and would rather report a 503 than a missed deadline.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
