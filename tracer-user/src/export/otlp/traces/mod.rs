//! Records in, spans out. The same records always give the same ids.

mod attributes;
mod draft;
#[cfg(test)]
mod tests;
mod trace;

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use opentelemetry_proto::tonic::trace::v1::Span;
use tracer_core::model::record::{Body, CallRecord, Record};
use tracer_core::model::{Errno, Name, Op, PodUid};

pub use self::attributes::Attributes;
use self::draft::{Draft, Period, TraceId};
use self::trace::Trace;

/// A trace without a finding that has been silent for this long was no teardown.
const SILENCE: SignedDuration = SignedDuration::from_mins(10);
/// Beyond this many open traces, the older half is closed.
const MAX_OPEN: usize = 10_000;
/// How many ended traces are remembered, for a leak that is found after the end.
const MAX_ENDED: usize = 1024;

pub struct NodeSpan {
    pub node: Option<Name>,
    pub span: Span,
}

#[derive(Default)]
pub struct Traces {
    /// By node and pod UID.
    open: BTreeMap<(Name, PodUid), Trace>,
    ended: VecDeque<TraceId>,
}

impl Traces {
    /// The spans that a record completes.
    pub fn push(&mut self, record: &Record) -> Vec<NodeSpan> {
        let mut spans = Vec::new();
        let Some(pod) = &record.pod else { return spans };
        let key = (record.node.clone(), pod.uid.clone());
        let is_of_use = match &record.body {
            Body::Call(call) => blocking_error(call).is_some(),
            Body::Finding(finding) => !finding.cleared || self.open.contains_key(&key),
            Body::Phase(_) | Body::Teardown(_) => true,
            _ => false,
        };
        if !is_of_use {
            return spans;
        }
        if self.open.len() >= MAX_OPEN {
            let mut times: Vec<_> = self.open.values().map(|trace| trace.seen.end).collect();
            let median = *times.select_nth_unstable(MAX_OPEN / 2).1;
            spans = self.close_where(|trace| trace.seen.end <= median);
        }
        let is_another = |trace: &Trace| {
            trace
                .start
                .zip(record.teardown_started_at)
                .is_some_and(|(own, new)| own != new)
        };
        let mut trace = match self.open.remove(&key) {
            Some(trace) if is_another(&trace) => {
                self.close(trace, &mut spans);
                Trace::new(record, pod)
            }
            Some(trace) => trace,
            None => Trace::new(record, pod),
        };
        if trace.start.is_none() {
            trace.start = record.teardown_started_at;
            trace.has_root = trace.id().is_some_and(|id| self.ended.contains(&id));
        }
        trace.note(record, pod);

        let period = |duration| Period::lasting(record.started_at(), duration);
        match &record.body {
            Body::Call(call) => {
                if let Some(error) = blocking_error(call) {
                    trace.add_trouble(Draft::failed_call(call, error, period(call.duration)));
                }
            }
            Body::Phase(phase) => trace.add_phase(phase, period(phase.duration)),
            Body::Finding(finding) => trace.add_finding(finding, record.time),
            Body::Teardown(teardown) => trace.end_with(teardown, period(teardown.duration)),
            _ => {}
        }
        if matches!(&record.body, Body::Teardown(teardown) if teardown.finished) {
            self.close(trace, &mut spans);
        } else {
            trace.release(&mut spans);
            self.open.insert(key, trace);
        }
        spans
    }

    /// Ends the traces from which nothing more is to be expected.
    pub fn expire(&mut self, now: Timestamp) -> Vec<NodeSpan> {
        self.close_where(|trace| {
            !trace.has_findings() && now.duration_since(trace.seen.end) > SILENCE
        })
    }

    /// Gives a root to every trace that has none, as the records end.
    pub fn finish(&mut self) -> Vec<NodeSpan> {
        let mut spans = Vec::new();
        for trace in self.open.values_mut() {
            trace.abandon();
            trace.release(&mut spans);
        }
        spans
    }

    fn close_where(&mut self, is_over: impl Fn(&Trace) -> bool) -> Vec<NodeSpan> {
        let over: Vec<_> = self
            .open
            .extract_if(.., |_, trace| is_over(trace))
            .collect();
        let mut spans = Vec::new();
        for (_, trace) in over {
            self.close(trace, &mut spans);
        }
        spans
    }

    fn close(&mut self, mut trace: Trace, spans: &mut Vec<NodeSpan>) {
        trace.abandon();
        trace.release(spans);
        if self.ended.len() == MAX_ENDED {
            self.ended.pop_front();
        }
        self.ended.extend(trace.id());
    }
}

/// A call's error, unless healthy teardowns have it too. Nearly half of their calls fail.
fn blocking_error(call: &CallRecord) -> Option<Errno> {
    call.error.filter(|error| match error.0 {
        "ENOTCONN" | "ESTALE" | "EHOSTDOWN" | "STATUS_SHARING_VIOLATION" => true,
        "ENOENT" | "EISDIR" | "ENOTDIR" | "ENOTEMPTY" | "EINVAL" | "EEXIST" => false,
        "STATUS_OBJECT_NAME_NOT_FOUND"
        | "STATUS_OBJECT_PATH_NOT_FOUND"
        | "STATUS_DIRECTORY_NOT_EMPTY" => false,
        _ => !matches!(call.op, Op::Open | Op::Close),
    })
}
