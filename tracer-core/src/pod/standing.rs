//! A pod's findings over time: when one is believed, and when it is worth a record.

use std::collections::BTreeMap;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::Mode;
use crate::finding::{Cause, Finding, Patience};
use crate::id::PodUid;
use crate::path::NodePath;
use crate::record::FindingRecord;
use crate::time::Moment;

/// The runtime retries a rootfs twenty times a second. Past this many attempts, one
/// more is no news until [`REPEAT_INTERVAL`] has passed.
const ATTEMPTS_ALWAYS_TOLD: u32 = 10;
const REPEAT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key(Cause, String, Option<NodePath>);

struct Entry {
    latest: Finding,
    since: Moment,
    /// As it was last recorded, and when.
    told: Option<(Finding, Moment)>,
}

#[derive(Default)]
pub struct Standing {
    entries: BTreeMap<Key, Entry>,
}

impl Patience {
    fn duration(self, mode: Mode) -> Duration {
        Duration::from_millis(match (self, mode) {
            (Self::None, _) | (Self::Fact | Self::Idle, Mode::Once) => 0,
            (Self::Passing, Mode::Once) => 500,
            (Self::Fact, Mode::Live) => 1000,
            (Self::Idle | Self::Passing, Mode::Live) => 5000,
        })
    }
}

impl Key {
    fn of(finding: &Finding) -> Self {
        let path = finding.path.clone().filter(|_| finding.subject.is_empty());
        Self(finding.cause, finding.subject.clone(), path)
    }

    fn record(&self, uid: &PodUid, finding: Finding, cleared: bool) -> FindingRecord {
        let Self(cause, subject, path) = self;
        let hash = Sha256::new()
            .chain_update(format!("{uid}\0{cause}\0{subject}\0"))
            .chain_update(path.clone().unwrap_or_default());
        FindingRecord::new(format!("{:.16x}", hash.finalize()), cleared, finding)
    }
}

fn is_news(finding: &Finding, told: &Finding, silence: Duration) -> bool {
    let holders = |finding: &Finding| -> Vec<_> {
        let holders = finding.holders.iter();
        holders
            .map(|h| (h.kind, h.pid, h.device.clone(), h.released))
            .collect()
    };
    let attempts = |finding: &Finding| finding.call.as_ref().map_or(0, |call| call.attempts);
    let may_repeat = attempts(finding) <= ATTEMPTS_ALWAYS_TOLD || silence >= REPEAT_INTERVAL;
    (finding.basis, finding.effect, finding.revision) != (told.basis, told.effect, told.revision)
        || holders(finding) != holders(told)
        || (attempts(finding) != attempts(told) && may_repeat)
}

pub fn in_order(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| (finding.effect, finding.phase, finding.cause));
    findings
}

impl Standing {
    /// Takes the findings of the look at `now`, and returns the records that they call for.
    pub fn update(
        &mut self,
        uid: &PodUid,
        findings: Vec<Finding>,
        now: Moment,
        progress: Option<Moment>,
        mode: Mode,
    ) -> Vec<FindingRecord> {
        let mut earlier = std::mem::take(&mut self.entries);
        let mut records = Vec::new();
        for latest in findings {
            let key = Key::of(&latest);
            if self.entries.contains_key(&key) {
                continue;
            }
            let (since, mut told) = earlier
                .remove(&key)
                .map_or((now, None), |e| (e.since, e.told));
            let is_due = match &told {
                Some((told, at)) => is_news(&latest, told, now.since(*at)),
                None => {
                    now.since(since.max(progress.unwrap_or(since)))
                        >= latest.patience.duration(mode)
                }
            };
            if is_due {
                records.push(key.record(uid, latest.clone(), false));
                told = Some((latest.clone(), now));
            }
            self.entries.insert(
                key,
                Entry {
                    latest,
                    since,
                    told,
                },
            );
        }
        let gone = earlier
            .into_iter()
            .filter(|(_, entry)| entry.told.is_some());
        gone.map(|(key, entry)| key.record(uid, entry.latest, true))
            .chain(records)
            .collect()
    }

    /// The findings that are believed, the blocking ones of the earliest phase first.
    pub fn settled(&self) -> Vec<Finding> {
        let told = self.entries.values().filter(|entry| entry.told.is_some());
        in_order(told.map(|entry| entry.latest.clone()).collect())
    }

    /// [`settled`](Self::settled), and what a cold look would believe by now, unless the
    /// teardown has moved of late.
    pub fn believed_when_asked(&self, now: Moment, progress: Option<Moment>) -> Vec<Finding> {
        let is_believed = |entry: &&Entry| {
            let patience = entry.latest.patience;
            entry.told.is_some()
                || (now.since(entry.since) >= patience.duration(Mode::Once)
                    && progress.is_none_or(|at| now.since(at) >= patience.duration(Mode::Live)))
        };
        let believed = self.entries.values().filter(is_believed);
        in_order(believed.map(|entry| entry.latest.clone()).collect())
    }

    /// Takes a finding as told, so that the next look either repeats or clears it.
    pub fn restore(&mut self, finding: Finding, at: Moment) {
        let told = Finding {
            revision: u64::MAX,
            ..finding.clone()
        };
        let entry = Entry {
            latest: finding,
            since: at,
            told: Some((told, at)),
        };
        self.entries.insert(Key::of(&entry.latest), entry);
    }

    /// How many findings there are, believed or not.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn has_unsettled(&self) -> bool {
        self.entries.values().any(|entry| entry.told.is_none())
    }
}
