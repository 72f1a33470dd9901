//! What the API server adds to a bundle.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::Value;
use tracer_core::model::{Name, ResourceRef};

use crate::sources::{ApiServer, api};

const DEADLINE: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 32;

/// What the Node says of kubelet, the runtime and the system.
pub async fn node_info(server: Option<&ApiServer>) -> Option<Value> {
    let server = server?;
    let node = server.get::<Value>("/api/v1/nodes", server.node().as_str());
    let info = api::within(DEADLINE, node).await.ok()??["status"]["nodeInfo"].take();
    let wanted = [
        "kubeletVersion",
        "containerRuntimeVersion",
        "osImage",
        "architecture",
    ];
    Some(
        wanted
            .into_iter()
            .map(|field| (field, info[field].clone()))
            .collect(),
    )
}

/// Each volume once, with its claim if the API server says and `may_name` takes that namespace.
pub async fn with_claims(
    server: Option<&ApiServer>,
    all: Vec<ResourceRef>,
    may_name: impl Fn(&str) -> bool,
) -> Vec<ResourceRef> {
    let mut volumes: Vec<ResourceRef> = Vec::new();
    for volume in all {
        let is_same = |known: &&mut ResourceRef| {
            (&known.volume, &known.driver) == (&volume.volume, &volume.driver)
        };
        match volumes.iter_mut().find(is_same) {
            Some(known) => known.claim = known.claim.take().or(volume.claim),
            None => volumes.push(volume),
        }
    }
    let lookups = volumes
        .iter_mut()
        .filter(|it| it.claim.is_none())
        .map(async |volume| {
            let object = server?.get::<Value>(
                "/api/v1/persistentvolumes",
                volume.volume.as_ref()?.as_str(),
            );
            let claim = api::within(DEADLINE, object).await.ok()??["spec"]["claimRef"].take();
            let claim = format!(
                "{}/{}",
                claim["namespace"].as_str().filter(|it| may_name(it))?,
                claim["name"].as_str()?
            );
            volume.claim.replace(Name::new(claim))
        });
    stream::iter(lookups)
        .buffer_unordered(AT_ONCE)
        .count()
        .await;
    volumes
}
