//! This node's pods, listed and watched through the API server.

pub(super) mod pod_object;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::params::{GetParams, ListParams, WatchParams};
use kube::core::{ObjectList, Request, WatchEvent};
use kube::{Client, Config};
use serde::de::IgnoredAny;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tracer_core::id::Name;
use tracer_core::observation::{ApiEvent, ApiPod, Observation};

use self::pod_object::PodObject;
use super::root_cause;
use crate::cli::NodeArgs;
use crate::platform;

/// An answer waits for the first list. Nothing waits for later ones.
const FIRST_DEADLINE: Duration = Duration::from_millis(1500);
const LATER_DEADLINE: Duration = Duration::from_secs(15);
const WATCH_SECONDS: u32 = 120;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

#[derive(Clone)]
pub struct ApiServer {
    pub client: Client,
    node: Name,
}

pub struct Listing {
    pub pods: Vec<ApiPod>,
    pub version: ResourceVersion,
}

pub struct ResourceVersion(String);

impl ApiServer {
    /// `None` without a kubeconfig or a service account. `KUBECONFIG` and `~/.kube` are
    /// not read, as they may be of another cluster than this node's.
    pub async fn connect(args: &NodeArgs, node: &Name) -> anyhow::Result<Option<Self>> {
        let client = match &args.kubeconfig {
            Some(path) => Some(
                client_of(path)
                    .await
                    .with_context(|| format!("--kubeconfig {} cannot be used", path.display()))?,
            ),
            None => (Config::incluster().ok().map(Client::try_from).transpose())
                .context("the pod's service account cannot be used")?,
        };
        let node = node.clone();
        Ok(client.map(|client| Self { client, node }))
    }

    pub async fn count_pods(&self) -> Result<usize, String> {
        self.list().await.map(|listing| listing.pods.len())
    }

    pub async fn list(&self) -> Result<Listing, String> {
        self.list_within(FIRST_DEADLINE).await
    }

    async fn list_within(&self, deadline: Duration) -> Result<Listing, String> {
        let list = async {
            let request = pods().list(&ListParams::default().fields(&self.selector()));
            let request = request.map_err(|error| error.to_string())?;
            let list: ObjectList<PodObject> = self.client.request(request).await.map_err(reason)?;
            // Under a wrong name, every pod would look as if its object had gone.
            if list.items.is_empty() && self.is_node_unknown().await {
                return Err(format!("it has no node {}; pass --node-name", self.node));
            }
            Ok(Listing {
                pods: list.items.into_iter().filter_map(PodObject::read).collect(),
                version: ResourceVersion(list.metadata.resource_version.unwrap_or_default()),
            })
        };
        let silence = || Err(format!("no answer in {:.1}s", deadline.as_secs_f32()));
        timeout(deadline, list).await.unwrap_or_else(|_| silence())
    }

    async fn is_node_unknown(&self) -> bool {
        let request = Request::new("/api/v1/nodes").get(self.node.as_str(), &GetParams::default());
        let Ok(request) = request else { return true };
        let answer = self.client.request::<IgnoredAny>(request).await;
        matches!(answer, Err(kube::Error::Api(status)) if status.code == 404)
    }

    fn selector(&self) -> String {
        format!("spec.nodeName={}", self.node.as_str())
    }

    /// Sends every change after `version`, and lists anew whenever the watch breaks.
    pub async fn follow(
        self,
        mut version: Option<ResourceVersion>,
        batches: mpsc::Sender<Vec<Observation>>,
    ) {
        let send = async |event| {
            let at = platform::clock().moment;
            let _ = batches.send(vec![Observation::Api { at, event }]).await;
        };
        let mut pause = SHORTEST_PAUSE;
        while !batches.is_closed() {
            let began = Instant::now();
            version = match version {
                Some(version) => self.watch(version, &batches).await,
                None => match self.list_within(LATER_DEADLINE).await {
                    Ok(listing) => {
                        send(ApiEvent::Listed(listing.pods)).await;
                        version = Some(listing.version);
                        continue;
                    }
                    Err(reason) => {
                        send(ApiEvent::Failed(reason)).await;
                        None
                    }
                },
            };
            // What ends at once, again and again, is tried less and less often.
            if began.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            sleep_until(began + pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Returns the version to go on from, unless changes may have been missed.
    async fn watch(
        &self,
        ResourceVersion(mut version): ResourceVersion,
        batches: &mpsc::Sender<Vec<Observation>>,
    ) -> Option<ResourceVersion> {
        let params = WatchParams::default()
            .fields(&self.selector())
            .timeout(WATCH_SECONDS);
        let request = pods().watch(&params, &version).ok()?;
        let changes = async {
            let mut changes = pin!(
                self.client
                    .request_events::<PodObject>(request)
                    .await
                    .ok()?
            );
            while let Some(change) = changes.next().await {
                let at = platform::clock().moment;
                let (object, event): (_, fn(_) -> _) = match change.ok()? {
                    WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod, ApiEvent::Changed),
                    WatchEvent::Deleted(pod) => (pod, ApiEvent::Removed),
                    WatchEvent::Bookmark(bookmark) => {
                        version = bookmark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(_) => return None,
                };
                version = object.resource_version().to_owned();
                if let Some(event) = object.read().map(event) {
                    let batch = vec![Observation::Api { at, event }];
                    batches.send(batch).await.ok()?;
                }
            }
            Some(ResourceVersion(version))
        };
        // A connection that has died in silence never ends by itself.
        let deadline = Duration::from_secs(WATCH_SECONDS.into()) + LATER_DEADLINE;
        timeout(deadline, changes).await.ok()?
    }
}

fn pods() -> Request {
    Request::new("/api/v1/pods")
}

async fn client_of(path: &Path) -> anyhow::Result<Client> {
    // The files that it names are read again later, from another working directory.
    let kubeconfig = Kubeconfig::read_from(std::path::absolute(path)?)
        .map_err(|error| anyhow::anyhow!(root_cause(&error)))?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    Ok(Client::try_from(config)?)
}

pub fn reason(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("HTTP {}: {}", status.code, status.message),
        error => root_cause(&error),
    }
}
