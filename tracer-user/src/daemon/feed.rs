//! The latest records, which any number of readers follow, each at its own pace.
//!
//! A reader is only a cursor. One that falls behind the oldest record costs nothing, and
//! is told how many it has missed.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tracer_core::model::record::{Body, Loss, Record, SCHEMA};
use tracer_core::model::{LossSite, Name, PodUid};

use crate::output::{Format, RecordText, write_json_line};

/// Some hundreds of teardowns.
pub const CAPACITY: usize = 2 << 20;
/// How much a reader is handed at a time.
const CHUNK: usize = 32 << 10;
/// Of a pod that still has a finding, this many early records outlast the others.
const KEPT_PER_POD: usize = 16;

#[derive(Clone)]
pub struct Line {
    pub seq: u64,
    pod: Option<PodUid>,
    pub json: Bytes,
    /// Empty for a record of an earlier run.
    text: Bytes,
}

impl Line {
    pub fn new(record: &Record, story: &mut RecordText) -> Self {
        let mut json = Vec::new();
        write_json_line(&mut json, record).expect("a record is JSON, and memory takes it");
        Self {
            seq: record.seq,
            pod: record.pod.as_ref().map(|pod| pod.uid.clone()),
            json: Bytes::copy_from_slice(&json),
            text: Bytes::copy_from_slice(story.tell(record).to_string().as_bytes()),
        }
    }

    /// A record that is about the daemon's own outputs, and takes the place of `count` others.
    pub fn loss(node: &Name, seq: u64, count: u64, site: LossSite) -> Self {
        let since = None;
        let record = Record {
            schema: SCHEMA,
            time: Timestamp::now(),
            node: node.clone(),
            seq,
            pod: None,
            workload: None,
            teardown_started_at: None,
            body: Body::Loss(Loss { count, site, since }),
        };
        Self::new(&record, &mut RecordText::default())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.json.len() + self.text.len()
    }

    /// What is of no pod, such as a loss, concerns every pod.
    fn concerns(&self, pod: Option<&PodUid>) -> bool {
        pod.is_none() || self.pod.is_none() || self.pod.as_ref() == pod
    }

    fn bytes(&self, format: Format) -> &[u8] {
        match format {
            Format::Json => &self.json,
            Format::Text => &self.text,
        }
    }
}

#[derive(Clone)]
pub struct Feed(Arc<Shared>);

struct Shared {
    node: Name,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    dropped: Counter,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Line>,
    size: usize,
    last_seq: u64,
    start: Option<Line>,
    /// The last record of each open finding, by pod and id. The node's own have no pod.
    findings: HashMap<Option<PodUid>, BTreeMap<String, Line>>,
    kept: HashMap<PodUid, Vec<Line>>,
    is_closed: bool,
}

impl State {
    fn note_finding(&mut self, id: &str, is_cleared: bool, line: Line) {
        let pod = line.pod.clone();
        let findings = self.findings.entry(pod.clone()).or_default();
        if is_cleared {
            findings.remove(id);
        } else {
            findings.insert(id.to_owned(), line);
        }
        if findings.is_empty() {
            self.findings.remove(&pod);
            if let Some(uid) = pod {
                self.kept.remove(&uid);
            }
        }
    }

    fn append(&mut self, line: Line) {
        (self.last_seq, self.size) = (line.seq, self.size + line.size());
        self.lines.push_back(line);
        while self.size > CAPACITY
            && let Some(oldest) = self.lines.pop_front()
        {
            self.size -= oldest.size();
            if let Some(uid) = oldest
                .pod
                .as_ref()
                .filter(|_| self.findings.contains_key(&oldest.pod))
            {
                let kept = self.kept.entry(uid.clone()).or_default();
                if kept.len() < KEPT_PER_POD {
                    kept.push(oldest);
                }
            }
        }
    }
}

impl Feed {
    pub fn new(node: Name, dropped: Counter) -> Self {
        Self(Arc::new(Shared {
            node,
            state: Mutex::default(),
            changes: watch::Sender::new(()),
            dropped,
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, record: &Record, line: Line) {
        let mut state = self.state();
        match &record.body {
            Body::Start(_) => state.start = Some(line.clone()),
            Body::Finding(finding) => {
                // A new reader has not been told the details before.
                let in_full = Line::new(record, &mut RecordText::default());
                state.note_finding(&finding.id, finding.cleared, in_full);
            }
            _ => {}
        }
        state.append(line);
        self.0.changes.send_replace(());
    }

    /// Takes a record of an earlier run.
    pub fn restore(&self, record: &Record, json: &str) {
        let mut state = self.state();
        if record.seq <= state.last_seq {
            return;
        }
        let line = Line {
            seq: record.seq,
            pod: record.pod.as_ref().map(|pod| pod.uid.clone()),
            json: [json.trim_end(), "\n"].concat().into(),
            text: Bytes::new(),
        };
        if let Body::Finding(finding) = &record.body {
            state.note_finding(finding.identity().0, finding.cleared, line.clone());
        }
        state.append(line);
    }

    pub fn continue_after(&self, seq: u64) {
        self.state().last_seq = seq;
    }

    /// For when the first scan has repeated each finding that still stands.
    pub fn forget_findings_up_to(&self, seq: u64) {
        let State { findings, kept, .. } = &mut *self.state();
        findings.retain(|_, of_pod| {
            of_pod.retain(|_, line| line.seq > seq);
            !of_pod.is_empty()
        });
        kept.retain(|uid, _| findings.contains_key(&Some(uid.clone())));
    }

    /// Ends each stream, once its reader has had the rest.
    pub fn close(&self) {
        self.state().is_closed = true;
        self.0.changes.send_replace(());
    }

    pub fn lines_after(&self, seq: u64) -> Vec<Bytes> {
        let state = self.state();
        state
            .lines
            .iter()
            .filter(|line| line.seq > seq)
            .map(|line| line.json.clone())
            .collect()
    }

    /// The records of one pod that are still at hand, oldest first.
    pub fn timeline(&self, uid: &PodUid) -> Vec<Bytes> {
        let state = self.state();
        let kept = state.kept.get(uid).into_iter().flatten();
        let open = state
            .findings
            .get(&Some(uid.clone()))
            .into_iter()
            .flat_map(BTreeMap::values);
        let lines = kept.chain(open).chain(&state.lines);
        let lines = lines.filter(|line| line.pod.as_ref() == Some(uid));
        let in_order: BTreeMap<_, _> = lines.map(|line| (line.seq, line.json.clone())).collect();
        in_order.into_values().collect()
    }

    /// Without a cursor, a stream begins with this run's `start` and the findings that stand.
    pub fn follow(&self, pod: Option<PodUid>, after: Option<u64>, format: Format) -> Reader {
        let state = self.state();
        let mut opening: Vec<Line> = Vec::new();
        let cursor = match after {
            None => {
                let findings = state.findings.values().flat_map(BTreeMap::values);
                opening.extend(state.start.iter().chain(findings).cloned());
                opening.sort_by_key(|line| line.seq);
                state.last_seq
            }
            // The numbers have begun anew, so the history that the reader knew is lost.
            Some(after) if after > state.last_seq => {
                opening.push(Line::loss(&self.0.node, 0, 0, LossSite::History));
                0
            }
            Some(after) => after,
        };
        let opening = opening.iter().filter(|line| line.concerns(pod.as_ref()));
        Reader {
            feed: self.clone(),
            changes: self.0.changes.subscribe(),
            opening: opening
                .flat_map(|line| line.bytes(format))
                .copied()
                .collect(),
            pod,
            cursor,
            format,
        }
    }
}

pub struct Reader {
    feed: Feed,
    changes: watch::Receiver<()>,
    opening: Vec<u8>,
    pod: Option<PodUid>,
    cursor: u64,
    format: Format,
}

impl Reader {
    /// The next whole lines. `None` when the daemon has stopped.
    pub async fn next(&mut self) -> Option<Bytes> {
        loop {
            self.changes.mark_unchanged();
            let (chunk, is_closed) = self.take();
            if !chunk.is_empty() {
                return Some(chunk.into());
            }
            if is_closed {
                return None;
            }
            self.changes.changed().await.ok()?;
        }
    }

    fn take(&mut self) -> (Vec<u8>, bool) {
        let mut chunk = std::mem::take(&mut self.opening);
        let state = self.feed.state();
        let first = state.lines.partition_point(|line| line.seq <= self.cursor);
        for line in state.lines.range(first..) {
            if chunk.len() >= CHUNK {
                break;
            }
            let missed = line.seq - self.cursor - 1;
            if missed > 0 {
                let loss = Line::loss(&self.feed.0.node, line.seq - 1, missed, LossSite::Stream);
                chunk.extend(loss.bytes(self.format));
                self.feed.0.dropped.inc_by(missed);
            }
            if line.concerns(self.pod.as_ref()) {
                chunk.extend(line.bytes(self.format));
            }
            self.cursor = line.seq;
        }
        (chunk, state.is_closed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn feed() -> Feed {
        Feed::new(Name::new("node"), Counter::default())
    }

    fn add(feed: &Feed, seq: u64, pod: &str, mut fields: Value) {
        (fields["schema"], fields["time"]) = (json!(1), json!("2026-01-01T00:00:00Z"));
        (fields["seq"], fields["pod_uid"]) = (json!(seq), json!(pod));
        let json = fields.to_string();
        feed.restore(&Record::parse(&json).unwrap().unwrap(), &json);
    }

    fn bulky() -> Value {
        json!({"type": "call", "op": "umount", "path": "x".repeat(CAPACITY / 20)})
    }

    fn read(reader: &mut Reader) -> Vec<Value> {
        let (chunk, _) = reader.take();
        let lines = str::from_utf8(&chunk).unwrap().lines();
        lines.map(|line| line.parse().unwrap()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 8,
            rng_seed: prop::test_runner::RngSeed::Fixed(5),
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_record_is_either_read_or_counted(bursts in prop::collection::vec(0..40u64, 1..5)) {
            let (feed, mut written, mut records) = (feed(), 0, Vec::new());
            let mut reader = feed.follow(None, Some(0), Format::Json);
            for burst in bursts {
                for _ in 0..burst {
                    written += 1;
                    add(&feed, written, "a", bulky());
                }
                records.extend(read(&mut reader));
            }
            while reader.cursor < written {
                records.extend(read(&mut reader));
            }
            let mut accounted = 0;
            for record in records {
                accounted += record["count"].as_u64().unwrap_or(1);
                prop_assert_eq!(&record["seq"], accounted);
            }
            prop_assert_eq!(accounted, written);
            prop_assert!(feed.state().size <= CAPACITY);
        }
    }

    #[test]
    fn a_late_reader_gets_a_finding_of_the_node_until_it_clears() {
        let feed = feed();
        for (seq, cleared, expected) in [(1, false, 1), (2, true, 0)] {
            let json = json!({
                "schema": 1, "time": "2026-01-01T00:00:00Z", "seq": seq,
                "type": "finding", "cause": "held", "id": "a", "cleared": cleared,
            })
            .to_string();
            feed.restore(&Record::parse(&json).unwrap().unwrap(), &json);
            assert_eq!(
                read(&mut feed.follow(None, None, Format::Json)).len(),
                expected
            );
        }
    }

    #[test]
    fn a_stuck_pod_keeps_its_timeline_under_churn_until_it_clears() {
        let (feed, stuck) = (feed(), PodUid::parse("stuck").unwrap());
        let finding = |cleared| json!({"type": "finding", "cause": "held", "cleared": cleared});
        add(
            &feed,
            1,
            "stuck",
            json!({"type": "phase", "phase": "rootfs", "duration_ns": 1}),
        );
        add(&feed, 2, "stuck", finding(false));
        (3..50).for_each(|seq| add(&feed, seq, "other", bulky()));
        assert_eq!(feed.timeline(&stuck).len(), 2);
        let opening = read(&mut feed.follow(Some(stuck), None, Format::Json));
        assert_eq!((opening.len(), &opening[0]["seq"]), (1, &json!(2)));

        add(&feed, 50, "stuck", finding(true));
        assert!(feed.state().kept.is_empty() && feed.state().findings.is_empty());
    }
}
