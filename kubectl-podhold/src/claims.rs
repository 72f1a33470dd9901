//! From a pod that waits for its volume to the node that still has that volume.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tracer_core::model::{Finding, Gap, Name, Verdict};
use tracer_core::node::api_objects::{AttachmentSpec, ClaimSpec, Object, Pod, VolumeSpec};

use crate::kubectl::{Kubectl, Scope};
use crate::select::Subject;

/// A claim whose volume a node has not given up.
pub struct Lead {
    pub node: String,
    /// `namespace/name`.
    claim: String,
    volume: String,
    handle: Option<String>,
    /// The UIDs of the pods there that are being deleted, and use it.
    users: BTreeSet<String>,
    /// The pod that waits for it.
    waiter: Option<String>,
}

impl Lead {
    pub fn concerns(&self, finding: &Finding) -> bool {
        let is = |name: &Option<Name>, wanted: &str| {
            name.as_ref().is_some_and(|it| it.as_str() == wanted)
        };
        let is_on_its_path = finding
            .path
            .as_ref()
            .is_some_and(|path| path.components().any(|name| name == self.volume.as_bytes()));
        is_on_its_path
            || finding.resource.as_ref().is_some_and(|it| {
                is(&it.claim, &self.claim)
                    || is(&it.volume, &self.volume)
                    || self
                        .handle
                        .as_ref()
                        .is_some_and(|handle| is(&it.handle, handle))
            })
    }

    pub fn concerns_pod(&self, verdict: &Verdict) -> bool {
        self.users.contains(verdict.status.pod.uid.as_str())
            || verdict.findings.iter().any(|it| self.concerns(it))
    }

    pub fn note(&self) -> String {
        let Self {
            node,
            claim,
            volume,
            ..
        } = self;
        match &self.waiter {
            Some(pod) => format!(
                "{pod} needs the claim {claim}, whose volume {volume} is still on the node {node}"
            ),
            None => format!("the claim {claim} has its volume {volume} on the node {node}"),
        }
    }
}

/// What could not be looked up becomes a gap.
pub fn follow(kubectl: &Kubectl, subject: &Subject, gaps: &mut Vec<Gap>) -> Vec<Lead> {
    let mut wanted: BTreeMap<&str, Vec<(String, Option<&Pod>)>> = BTreeMap::new();
    for pod in &subject.pending {
        for claim in pod.claims() {
            wanted
                .entry(&pod.metadata.namespace)
                .or_default()
                .push((claim, Some(pod)));
        }
    }
    if let Some((namespace, claim)) = subject.claim.as_ref().filter(|_| wanted.is_empty()) {
        wanted.insert(namespace, vec![(claim.clone(), None)]);
    }
    if wanted.is_empty() {
        return Vec::new();
    }
    let attachments = kubectl.list(Scope::Current, "volumeattachments", &[]);
    let attachments = or_gap(attachments, "where volumes are attached", gaps);
    let in_namespace = |(namespace, claims): (&str, Vec<_>)| {
        or_gap(
            leads(kubectl, namespace, &claims, &attachments),
            "the pods' claims",
            gaps,
        )
    };
    wanted.into_iter().flat_map(in_namespace).collect()
}

pub fn or_gap<T: Default>(result: Result<T>, what: &str, gaps: &mut Vec<Gap>) -> T {
    result.unwrap_or_else(|error| {
        gaps.push(Gap::Other(format!("{what} ({error:#})")));
        T::default()
    })
}

fn leads(
    kubectl: &Kubectl,
    namespace: &str,
    wanted: &[(String, Option<&Pod>)],
    attachments: &[Object<AttachmentSpec>],
) -> Result<Vec<Lead>> {
    let scope = Scope::Namespace(namespace);
    let claims: Vec<Object<ClaimSpec>> = kubectl.list(scope, "persistentvolumeclaims", &[])?;
    let pods: Vec<Pod> = kubectl.list(scope, "pods", &[])?;
    let mut leads = Vec::new();
    for (name, waiter) in wanted {
        let claim = claims.iter().find(|claim| claim.metadata.name == *name);
        let Some(volume) = claim.and_then(|claim| claim.spec.volume_name.as_ref()) else {
            continue;
        };
        let users = pods
            .iter()
            .filter(|pod| pod.is_deleted() && pod.claims().any(|own| own == *name));
        let attached = attachments
            .iter()
            .map(|it| &it.spec)
            .filter(|it| it.source.persistent_volume_name.as_ref() == Some(volume));
        let nodes = attached
            .map(|it| &it.node_name)
            .chain(users.clone().flat_map(|pod| &pod.spec.node_name));
        let own_node = waiter.and_then(|pod| pod.spec.node_name.as_ref());
        for node in BTreeSet::from_iter(nodes.filter(|node| Some(*node) != own_node)) {
            // A node that has no pod of the volume any more knows only its handle.
            let object =
                kubectl.get::<Object<VolumeSpec>>(Scope::Current, "persistentvolume", volume);
            leads.push(Lead {
                node: node.clone(),
                claim: format!("{namespace}/{name}"),
                volume: volume.clone(),
                handle: object
                    .ok()
                    .flatten()
                    .and_then(|it| it.spec.csi)
                    .map(|csi| csi.volume_handle),
                users: users.clone().map(|pod| pod.metadata.uid.clone()).collect(),
                waiter: waiter.map(Pod::title),
            });
        }
    }
    Ok(leads)
}
