//! What the sources besides the kernel have said, and whether they can be reached.

use std::collections::BTreeSet;

use tracer_core::model::{ContainerId, Gap, LogQuote, PodRef, PodUid, ResourceRef};
use tracer_core::node::observation::RuntimeVersion;

use super::Engine;

/// A source without which podhold still works, and says less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum OptionalSource {
    ApiServer,
    Runtime,
    Logs,
}

impl OptionalSource {
    pub const ALL: [Self; 3] = [Self::ApiServer, Self::Runtime, Self::Logs];
}

impl Engine {
    pub fn runtime_version(&self) -> Option<&RuntimeVersion> {
        self.node.runtime_version.as_ref()
    }

    pub fn pod_ref(&self, uid: &PodUid) -> PodRef {
        self.node.registry.pod(uid)
    }

    /// With its sandboxes, and those that have gone.
    pub fn container_ids(&self, uid: &PodUid) -> Vec<ContainerId> {
        let known = self.node.registry.known_of(uid);
        known.containers().cloned().collect()
    }

    /// The logged errors that may still hold, of these pods or of the whole node.
    pub fn logged_errors(&self, pods: Option<&BTreeSet<PodUid>>) -> Vec<LogQuote> {
        let Some(pods) = pods else {
            return self
                .node
                .logs
                .errors
                .iter()
                .map(|error| error.quote())
                .collect();
        };
        let all_facts = self.all_facts().filter(|facts| pods.contains(facts.uid));
        all_facts
            .flat_map(|facts| facts.log.errors)
            .map(|error| error.quote())
            .collect()
    }

    /// Of these pods, or of all that are being torn down.
    pub fn csi_volumes(&self, pods: Option<&BTreeSet<PodUid>>) -> Vec<ResourceRef> {
        let mut volumes = Vec::new();
        for facts in self.all_facts() {
            if pods.map_or(facts.life.is_ending(), |pods| pods.contains(facts.uid)) {
                let own = facts.paths.csi_volumes();
                volumes.extend(own.map(|(place, _, csi)| {
                    facts.paths.csi_resource(place.area.volume_name(), csi)
                }));
            }
        }
        volumes
    }

    /// Why a source cannot be reached, as of the latest scan.
    pub fn gap_of(&self, source: OptionalSource) -> Option<Gap> {
        let is_of_runtime =
            |gap: &Gap| matches!(gap, Gap::RuntimeNotFound | Gap::RuntimeFailed { .. });
        match source {
            OptionalSource::ApiServer => self.node.api.gap(),
            OptionalSource::Runtime => self.node.gaps().into_iter().find(is_of_runtime),
            OptionalSource::Logs => self.node.logs.gaps.first().cloned(),
        }
    }
}
