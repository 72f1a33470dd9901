//! kubelet's [checkpoint] of the DRA claims that it has prepared.
//!
//! [checkpoint]: https://github.com/kubernetes/kubernetes/blob/59555c6a62f407cd5834e7a44a20ae4a38a9d258/pkg/kubelet/cm/dra/state/checkpoint.go

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files::{Reader, Subject};
use super::roots::Roots;
use crate::model::{Name, PodUid};
use crate::node::observation::PreparedClaim;

const CLAIMS: Subject = Subject::Detail("kubelet's prepared DRA claims");

/// Go writes an empty list or map as `null`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checkpoint {
    /// The entries, as JSON inside a string.
    data: Option<String>,
    /// Kubelets whose DRA is an alpha feature keep them at the top, as `Entries`.
    #[serde(alias = "ClaimInfoStateList", alias = "entries")]
    entries: Option<Vec<Entry>>,
}

/// One [`ClaimInfoState`](https://github.com/kubernetes/kubernetes/blob/7dbde21cc771ce3dd0b48eab0c90d3a07b3c4da8/pkg/kubelet/cm/dra/state/state.go).
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    claim_name: String,
    namespace: String,
    #[serde(rename = "PodUIDs")]
    pod_uids: Option<BTreeMap<String, IgnoredAny>>,
    driver_state: Option<BTreeMap<String, IgnoredAny>>,
}

pub fn read_prepared_claims(reader: Reader, roots: &Roots) -> Vec<PreparedClaim> {
    let file = roots.kubelet.join("dra_manager_state");
    let Some(text) = reader.read(CLAIMS, &file) else {
        return Vec::new();
    };
    parse(&text).unwrap_or_else(|error| {
        reader.failures.note(CLAIMS, file, error);
        Vec::new()
    })
}

fn parse(text: &[u8]) -> serde_json::Result<Vec<PreparedClaim>> {
    let mut checkpoint: Checkpoint = serde_json::from_slice(text)?;
    if let Some(data) = checkpoint.data {
        checkpoint = serde_json::from_str(&data)?;
    }
    let keys = |map: Option<BTreeMap<String, IgnoredAny>>| map.unwrap_or_default().into_keys();
    let claim = |entry: Entry| PreparedClaim {
        namespace: Name::new(entry.namespace),
        name: Name::new(entry.claim_name),
        drivers: keys(entry.driver_state).map(Name::new).collect(),
        pods: keys(entry.pod_uids).filter_map(PodUid::parse).collect(),
    };
    Ok(checkpoint
        .entries
        .into_iter()
        .flatten()
        .map(claim)
        .collect())
}
