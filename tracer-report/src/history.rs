//! What happened to pods that have gone, from a daemon's records.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::Serialize;
use tracer_core::model::record::{Body, Record, SCHEMA};
use tracer_core::model::text::latency;
use tracer_core::model::{Name, PodRef, PodUid};
use tracer_core::wording::style::{BAD, PLAIN, STRONG, paint};

use crate::stream::Story;

/// Which records are wanted.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A UID, a UID prefix, NAME or NAMESPACE/NAME. A name stands for every pod that has had it.
    pub pod: Option<String>,
    pub since: Option<Timestamp>,
}

impl Selection {
    pub fn takes(&self, record: &Record) -> bool {
        let is_pod = |wanted: &String| record.pod.as_ref().is_some_and(|pod| is_named(pod, wanted));
        self.since.is_none_or(|since| record.time >= since) && self.pod.as_ref().is_none_or(is_pod)
    }
}

fn is_named(pod: &PodRef, wanted: &str) -> bool {
    /// A shorter prefix could be a name, such as `db`.
    const SHORTEST_PREFIX: usize = 4;
    let is = |own: &Option<Name>, wanted| own.as_ref().is_some_and(|own| own.as_str() == wanted);
    match wanted.split_once('/') {
        Some((namespace, name)) => is(&pod.namespace, namespace) && is(&pod.name, name),
        None => {
            is(&pod.name, wanted)
                || (wanted.len() >= SHORTEST_PREFIX && pod.uid.as_str().starts_with(wanted))
        }
    }
}

#[derive(Serialize)]
pub struct History {
    schema: u32,
    /// The oldest first.
    pub pods: Vec<PodHistory>,
    /// Whether the text has every record, or a line for each pod.
    #[serde(skip)]
    is_detailed: bool,
}

#[derive(Serialize)]
pub struct PodHistory {
    #[serde(flatten)]
    pub pod: PodRef,
    pub node: Name,
    pub timeline: Vec<Record>,
}

impl History {
    pub fn new(records: impl IntoIterator<Item = Record>, selection: &Selection) -> Self {
        let mut pods: BTreeMap<(Name, PodUid), PodHistory> = BTreeMap::new();
        for mut record in records.into_iter().filter(|record| selection.takes(record)) {
            let Some(pod) = record.pod.clone() else {
                continue;
            };
            // By now a pid in it may be another process's.
            if let Body::Finding(found) = &mut record.body {
                let finding = &mut found.finding;
                (
                    finding.advice,
                    finding.next_step,
                    finding.step,
                    finding.warning,
                ) = Default::default();
            }
            let history = pods
                .entry((record.node.clone(), pod.uid.clone()))
                .or_insert_with(|| PodHistory {
                    pod: pod.clone(),
                    node: record.node.clone(),
                    timeline: Vec::new(),
                });
            if pod.name.is_some() {
                history.pod = pod;
            }
            history.timeline.push(record);
        }
        let mut pods = Vec::from_iter(pods.into_values());
        pods.sort_by_key(PodHistory::began);
        Self {
            schema: SCHEMA,
            pods,
            is_detailed: selection.pod.is_some(),
        }
    }
}

impl PodHistory {
    fn began(&self) -> Timestamp {
        let starts = self
            .timeline
            .iter()
            .map(|it| it.teardown_started_at.unwrap_or(it.started_at()));
        starts.min().unwrap_or_default()
    }

    fn write_line(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (mut outcome, mut blocker) = ("no end was recorded".to_owned(), None);
        for record in &self.timeline {
            match &record.body {
                Body::Teardown(it) if it.finished && it.complete => {
                    outcome = format!("torn down in {}", latency(it.duration.0))
                }
                Body::Teardown(it) if it.finished => {
                    outcome = "torn down, not traced from start to end".to_owned()
                }
                Body::Finding(found) if found.finding.blocking => {
                    _ = blocker.get_or_insert(&found.finding)
                }
                _ => {}
            }
        }
        let (began, pod) = (self.began(), paint(STRONG, &self.pod));
        write!(
            f,
            "{began:.0}  {pod}  {} on {}: {outcome}",
            self.pod.uid, self.node
        )?;
        match blocker {
            Some(finding) => writeln!(
                f,
                "\n  {}: {}",
                paint(BAD, "was stuck"),
                paint(PLAIN, finding.headline())
            ),
            None => writeln!(f),
        }
    }
}

impl Display for History {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.pods.is_empty() {
            return writeln!(f, "No teardown is in the history for that time.");
        }
        for (index, history) in self.pods.iter().enumerate() {
            if self.is_detailed && index > 0 {
                writeln!(f)?;
            }
            history.write_line(f)?;
            if self.is_detailed {
                writeln!(f)?;
                let mut story = Story::default();
                for record in &history.timeline {
                    // The first line has named the pod.
                    let record = Record {
                        pod: None,
                        ..record.clone()
                    };
                    write!(f, "{}", story.tell(&record))?;
                }
            }
        }
        Ok(())
    }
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
            held("aaaa1", "web-0", 10),
            held("bbbb2", "web-1", 20),
            held("cccc3", "web-0", 30),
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
            let history = History::new(records.clone(), &selection);
            assert_eq!(
                Vec::from_iter(history.pods.iter().map(|it| it.pod.uid.as_str())),
                uids
            );
            assert!(!format!("{history}{}", json!(history)).contains("kill 812"));
        }
    }
}
