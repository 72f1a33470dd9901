//! What happened to pods that have gone, from a daemon's records.
//!
//! The records come in the order of time, and are shown pod by pod. They wait in a [`Spool`], each
//! with the address of its pod's record before it, so memory holds only a few bytes for each pod.

mod output;
mod selection;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;

use jiff::Timestamp;
use tracer_core::model::record::{Body, Record};
use tracer_core::model::{Finding, Name, PodRef, mask_credentials};

pub use self::selection::Selection;
use crate::spool::{Address, Spool};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    began_micros: i64,
    last: Address,
}

pub struct HistoryBuilder {
    selection: Selection,
    spool: Spool,
    /// By 128 bits of a keyed hash of the node and the UID.
    open: HashMap<[u64; 2], Entry>,
    hasher: RandomState,
    closed: Vec<Entry>,
}

impl HistoryBuilder {
    pub fn new(selection: Selection, spool: Spool) -> Self {
        Self {
            selection,
            spool,
            open: HashMap::new(),
            hasher: RandomState::new(),
            closed: Vec::new(),
        }
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let Some(pod) = record.pod.as_ref().filter(|_| self.selection.takes(record)) else {
            return Ok(());
        };
        let key = [0, 1].map(|half| self.hasher.hash_one((half, &record.node, &pod.uid)));
        let began = record.teardown_started_at.unwrap_or(record.started_at());
        let earlier = self.open.get(&key);
        let link = earlier.map_or(NO_RECORD, |entry| entry.last.to_bytes());
        let entry = Entry {
            began_micros: (earlier.map_or(i64::MAX, |it| it.began_micros))
                .min(began.as_microsecond()),
            last: self.spool.push(&[&link, &serde_json::to_vec(record)?])?,
        };
        self.open.insert(key, entry);
        Ok(())
    }

    /// Says that no more records will come of the pods so far, so that less is kept of each.
    pub fn end_node(&mut self) {
        self.closed
            .extend(self.open.drain().map(|(_, entry)| entry));
    }

    pub fn finish(mut self) -> History {
        self.end_node();
        self.closed.sort_unstable();
        History {
            spool: self.spool,
            entries: self.closed,
            is_detailed: self.selection.pod.is_some(),
        }
    }
}

/// The link of a pod's first record.
const NO_RECORD: [u8; Address::BYTES] = [u8::MAX; Address::BYTES];

pub struct History {
    spool: Spool,
    entries: Vec<Entry>,
    /// Whether the text has every record, or a line for each pod.
    is_detailed: bool,
}

pub struct PodHistory<'a> {
    /// As its latest record with a name has it.
    pub pod: PodRef,
    pub node: Name,
    pub began: Timestamp,
    spool: &'a Spool,
    records: Vec<Address>,
}

impl History {
    /// Has its text give every record.
    pub fn detailed(mut self) -> Self {
        self.is_detailed = true;
        self
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The oldest first.
    pub fn pods(&self) -> impl DoubleEndedIterator<Item = io::Result<PodHistory<'_>>> {
        self.entries.iter().map(|entry| self.pod(entry))
    }

    fn pod(&self, entry: &Entry) -> io::Result<PodHistory<'_>> {
        let (mut records, mut link) = (Vec::new(), entry.last.to_bytes());
        let mut latest: Option<(PodRef, Name)> = None;
        while link != NO_RECORD {
            let address = Address::from_bytes(link);
            let item = self.spool.get(address)?;
            if latest.as_ref().is_none_or(|(pod, _)| pod.name.is_none()) {
                let record = parse(&item)?;
                latest = record.pod.zip(Some(record.node));
            }
            link = *item.first_chunk().ok_or(io::ErrorKind::InvalidData)?;
            records.push(address);
        }
        records.reverse();
        let (pod, node) = latest.ok_or(io::ErrorKind::InvalidData)?;
        Ok(PodHistory {
            pod,
            node,
            began: Timestamp::from_microsecond(entry.began_micros).unwrap_or_default(),
            spool: &self.spool,
            records,
        })
    }
}

impl PodHistory<'_> {
    pub fn timeline(&self) -> impl Iterator<Item = io::Result<Record>> {
        self.records.iter().map(|address| {
            let mut record = parse(&self.spool.get(*address)?)?;
            if let Body::Finding(found) = &mut record.body {
                remove_step(&mut found.finding);
                mask_quotations(&mut found.finding);
            }
            Ok(record)
        })
    }
}

/// For a finding of the past. By now a pid in its step may be another process's.
pub fn remove_step(finding: &mut Finding) {
    (
        finding.advice,
        finding.next_step,
        finding.step,
        finding.warning,
    ) = Default::default();
}

/// The release that wrote a record may have known fewer forms of credentials.
fn mask_quotations(finding: &mut Finding) {
    if let Some(quote) = &mut finding.logged {
        quote.message = Name::new(&*mask_credentials(quote.message.as_str()));
    }
    for text in finding.evidence.iter_mut().chain([&mut finding.summary]) {
        *text = mask_credentials(text).into_owned();
    }
}

fn parse(item: &[u8]) -> io::Result<Record> {
    let json = str::from_utf8(item.get(Address::BYTES..).unwrap_or_default());
    let record = Record::parse(json.map_err(io::Error::other)?).map_err(io::Error::other)?;
    Ok(record.ok_or(io::ErrorKind::InvalidData)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn held(uid: &str, name: &str, second: i64) -> Record {
        let record = json!({
            "schema": 1, "type": "finding", "time": Timestamp::from_second(second).unwrap(), "cause": "held",
            "pod_uid": uid, "namespace": "shop", "name": name, "next_step": "kill 812",
        });
        Record::parse(&record.to_string()).unwrap().unwrap()
    }

    #[test]
    fn a_name_gives_each_pod_that_had_it_and_no_stale_step() {
        let records = [
            held("cccc3", "web-0", 30),
            held("aaaa1", "web-0", 10),
            held("bbbb2", "web-1", 20),
            held("cccc3", "web-0", 40),
        ];
        for (pod, since, uids) in [
            ("shop/web-0", 0, &["aaaa1", "cccc3"][..]),
            ("web-0", 15, &["cccc3"]),
            ("bbbb", 0, &["bbbb2"]),
            ("other/web-0", 0, &[]),
        ] {
            let selection = Selection {
                pod: Some(pod.into()),
                since: Timestamp::from_second(since).ok(),
            };
            let mut builder = HistoryBuilder::new(selection, Spool::new(None));
            records.iter().for_each(|it| builder.add(it).unwrap());
            let history = builder.finish();
            let found = Vec::from_iter(history.pods().map(|it| it.unwrap().pod.uid.to_string()));
            assert_eq!(found, uids);
            let mut shown = Vec::new();
            history.write_text(&mut shown).unwrap();
            history.write_json(&mut shown).unwrap();
            assert!(!String::from_utf8(shown).unwrap().contains("kill 812"));
        }
    }
}
