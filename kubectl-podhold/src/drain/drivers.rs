//! The CSI drivers that a node's pods need, and that the node does not have.

use anyhow::Result;
use serde::Deserialize;
use tracer_core::model::Command;
use tracer_core::node::api_objects::{Object, Pod, Reference, VolumeSpec};

use super::forecast::{Kind, Obstacle};
use crate::kubectl::{Kubectl, Scope};

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsiNodeSpec {
    drivers: Option<Vec<Reference>>,
}

/// kubelet takes a driver out of the node's CSINode when its socket goes.
pub fn missing(kubectl: &Kubectl, node: &str, pods: &[Pod]) -> Result<Vec<Obstacle>> {
    // One that has not started or has finished may have nothing mounted.
    let running = pods
        .iter()
        .filter(|pod| !pod.is_pending() && !pod.has_finished());
    let volumes: Vec<Object<VolumeSpec>> = match running.clone().flat_map(Pod::claims).next() {
        Some(_) => kubectl.list(Scope::Current, "persistentvolumes", &[])?,
        None => Vec::new(),
    };
    let mut needed = Vec::new();
    for pod in running {
        let is_own = |spec: &&VolumeSpec| {
            spec.claim_ref.as_ref().is_some_and(|claim| {
                claim.namespace == pod.metadata.namespace && pod.claims().any(|it| it == claim.name)
            })
        };
        let claimed = volumes
            .iter()
            .map(|it| &it.spec)
            .filter(is_own)
            .flat_map(|it| &it.csi);
        let inline = pod.spec.volumes.iter().flat_map(|it| &it.csi);
        needed.extend(claimed.chain(inline).map(|csi| (pod, &csi.driver)));
    }
    if needed.is_empty() {
        return Ok(Vec::new());
    }
    let registered: Option<Object<CsiNodeSpec>> = kubectl.get(Scope::Current, "csinode", node)?;
    let registered = registered
        .and_then(|it| it.spec.drivers)
        .unwrap_or_default();
    needed.retain(|(_, driver)| !registered.iter().any(|it| it.name == **driver));
    let obstacle = |(pod, driver)| {
        let summary = format!(
            "the CSI driver {driver} is not registered on the node, and only it can release its volumes"
        );
        let show = Command::new("kubectl describe csinode").arg(node);
        Obstacle::blocks(Kind::MissingDriver, summary)
            .of(pod)
            .then("bring back the driver's pod on this node", Some(show))
    };
    Ok(needed.into_iter().map(obstacle).collect())
}
