//! kubelet's kubeconfig, read as kubelet would read it.
//!
//! The paths in it are those of kubelet's mount namespace. Each file must be one that only
//! root can change, since a kubeconfig chooses the server and can run a program.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::Config;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracer_core::model::NodePath;
use tracer_ebpf::{LinuxHost, TrustedFile, Unavailable};

use super::KubeletCredentials;
use super::exec_plugin::Plugin;
use crate::platform::LocalNode;
use crate::sources::api::credentials;
use crate::sources::error::{no_answer, root_cause};

/// `None` if no verified kubelet runs with a kubeconfig.
pub async fn load(node: &LocalNode) -> Result<Option<KubeletCredentials>> {
    let host = Arc::clone(&node.host);
    let file = match spawn_blocking(move || host.kubeconfig()).await? {
        Err(Unavailable::NoKubelet | Unavailable::NoKubeconfig) => return Ok(None),
        file => file.context("kubelet's kubeconfig is not used")?,
    };
    let context = format!("kubelet's kubeconfig {} cannot be used", file.path);
    let credentials = connect(Arc::clone(&node.host), file).await;
    credentials.map(Some).context(context)
}

async fn connect(host: Arc<LinuxHost>, file: TrustedFile) -> Result<KubeletCredentials> {
    let path = file.path.clone();
    let (mut config, plugin) = off_thread(move || {
        let (kubeconfig, plugin) = read(&host, &file)?;
        let options = KubeConfigOptions::default();
        let config =
            Handle::current().block_on(Config::from_custom_kubeconfig(kubeconfig, &options));
        Ok((config.map_err(|error| anyhow!(root_cause(&error)))?, plugin))
    })
    .await?;
    let expires = match plugin {
        Some(plugin) => plugin.authenticate(&mut config.auth_info).await?,
        None => None,
    };
    Ok(KubeletCredentials {
        client: off_thread(|| credentials::client(config)).await?,
        kubeconfig: path,
        expires,
    })
}

/// kubelet keeps its certificate under its root, whose disk may have stalled.
async fn off_thread<T: Send + 'static>(
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    const DEADLINE: Duration = Duration::from_secs(2);
    timeout(DEADLINE, spawn_blocking(read))
        .await
        .map_err(|_| anyhow!(no_answer(DEADLINE)))??
}

/// Returns a kubeconfig that runs nothing, and whose files podhold can open.
fn read(host: &LinuxHost, file: &TrustedFile) -> Result<(Kubeconfig, Option<Plugin>)> {
    let text = fs::read_to_string(&file.open_at)?;
    // The parser's error quotes the file, which holds a key.
    let mut kubeconfig = Kubeconfig::from_yaml(&text)
        .ok()
        .context("it is not a valid kubeconfig")?;
    let directory = file.path.parent().unwrap_or_default();
    let as_kubelet = |path: &str| {
        if path.starts_with('/') {
            NodePath::new(path)
        } else {
            directory.join(path)
        }
    };
    let open_at = |path: &str| anyhow::Ok(host.trusted_file(&as_kubelet(path))?.open_at);

    let (cluster, user) = current(&mut kubeconfig)?;
    ensure!(
        user.auth_provider.is_none(),
        "it has an auth-provider, which podhold does not run"
    );
    let plugin = user.exec.take();
    let plugin = plugin.map(|exec| Plugin::prepare(host, exec, cluster, as_kubelet));
    if let Some(path) = user.token_file.take() {
        let token = fs::read_to_string(open_at(&path)?)?;
        user.token = Some(token.trim().into());
    }
    let files = [
        &mut cluster.certificate_authority,
        &mut user.client_certificate,
        &mut user.client_key,
    ];
    for path in files.into_iter().flatten() {
        *path = open_at(path)?.to_string_lossy().into_owned();
    }
    Ok((kubeconfig, plugin.transpose()?))
}

/// Drops the other clusters and users, so that nothing unchecked can be chosen later.
fn current(kubeconfig: &mut Kubeconfig) -> Result<(&mut Cluster, &mut AuthInfo)> {
    let wanted = kubeconfig.current_context.as_ref();
    let mut contexts = kubeconfig.contexts.iter();
    let context = contexts
        .find(|named| Some(&named.name) == wanted)
        .and_then(|named| named.context.as_ref())
        .context("it has no current context")?;
    let (clusters, users) = (&mut kubeconfig.clusters, &mut kubeconfig.auth_infos);
    clusters.retain(|named| named.name == context.cluster);
    clusters.truncate(1);
    users.retain(|named| Some(&named.name) == context.user.as_ref());
    users.truncate(1);
    let cluster = clusters
        .first_mut()
        .and_then(|named| named.cluster.as_mut());
    let user = users.first_mut().and_then(|named| named.auth_info.as_mut());
    cluster
        .zip(user)
        .context("its current context lacks a cluster or a user")
}
