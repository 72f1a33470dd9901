//! Each finding once, however many records told of it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use tracer_core::model::record::{FindingRecord, Record};
use tracer_core::model::{Finding, Holder, Name, PodRef};

use super::List;
use super::budget::{self, Budget, Key};

#[derive(Clone, Debug, Serialize)]
pub struct Occurrence {
    pub pod: Option<PodRef>,
    pub node: Option<Name>,
    pub first_seen: Timestamp,
    pub cleared_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    pub cleared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holders_omitted: Option<usize>,
    /// As it last stood.
    #[serde(flatten)]
    pub finding: Finding,
}

pub(super) struct Findings {
    /// Boxed, since a tree's nodes are half empty.
    kept: BTreeMap<Key, Box<Occurrence>>,
    omitted: BTreeSet<Key>,
    causes: BTreeMap<Name, u64>,
    budget: Budget,
}

impl Default for Findings {
    fn default() -> Self {
        Self {
            kept: BTreeMap::new(),
            omitted: BTreeSet::new(),
            causes: BTreeMap::new(),
            budget: Budget::mebibytes(16),
        }
    }
}

/// About the memory that an occurrence of it takes.
fn weight(id: &str, finding: &Finding) -> usize {
    let text = serde_json::to_vec(finding).map_or(0, |json| json.len());
    size_of::<Occurrence>()
        + id.len()
        + text
        + finding.holders.capacity() * size_of::<Holder>()
        + finding.evidence.capacity() * size_of::<Name>()
}

impl Findings {
    pub fn add(&mut self, record: &Record, found: &FindingRecord) {
        let finding = &found.finding;
        let uid = record.pod.as_ref().map(|pod| &pod.uid);
        let key = Key::of((record.node_name(), uid, found.identity()));
        let cleared_at = found.cleared.then_some(record.time);
        if let Some(known) = self.kept.get_mut(&key) {
            // Once a finding has blocked, that is what there is to tell of it.
            let is_update = !found.cleared && (finding.blocking || !known.finding.blocking);
            if is_update && self.budget.spend(weight(&found.id, finding)) {
                let earlier = std::mem::replace(&mut known.finding, finding.clone());
                self.budget.refund(weight(&known.id, &earlier));
                known.holders_omitted = found.holders_omitted;
            }
            known.cleared = found.cleared;
            known.cleared_at = cleared_at;
            return;
        }
        if self.omitted.contains(&key) {
            return;
        }
        *budget::category(&mut self.causes, finding.cause.as_str()) += 1;
        if self.omitted.is_empty() && self.budget.spend(weight(&found.id, finding)) {
            let occurrence = Occurrence {
                pod: record.pod.as_ref().map(budget::clip_pod),
                node: record.node_name().map(budget::clip),
                first_seen: record.time,
                cleared_at,
                id: found.id.clone(),
                cleared: found.cleared,
                holders_omitted: found.holders_omitted,
                finding: finding.clone(),
            };
            self.kept.insert(key, Box::new(occurrence));
        } else {
            self.omitted.insert(key);
        }
    }

    /// The findings, blocking ones first and then by time, and how many had each cause.
    pub fn finish(self) -> (List<Occurrence>, BTreeMap<Name, u64>) {
        let mut listed: Vec<Occurrence> = self.kept.into_values().map(|kept| *kept).collect();
        listed.sort_by_key(|one| (!one.finding.blocking, one.first_seen));
        (List::of(self.causes.values().sum(), listed), self.causes)
    }
}
