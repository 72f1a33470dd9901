use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::trace::MAX_TROUBLE_SPANS;
use super::*;

const SECOND: u64 = 1_000_000_000;

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn record(kind: &str, second: i64, mut fields: Value) -> Record {
    (fields["schema"], fields["type"]) = (json!(1), json!(kind));
    (fields["time"], fields["pod_uid"]) = (json!(time(second)), json!("u1"));
    Record::parse(&fields.to_string()).unwrap().unwrap()
}

/// As podhold itself writes it, in a teardown that began at `start`.
fn pinned(start: i64, record: Record) -> Record {
    Record {
        teardown_started_at: Some(time(start)),
        ..record
    }
}

fn held(second: i64, attempts: u32, cleared: bool) -> Record {
    let fields = json!({
        "id": "f", "cause": "held", "cleared": cleared, "summary": "it cannot be unmounted",
        "call": {"op": "umount", "error": "EBUSY", "attempts": attempts},
        "holders": [{"kind": "fd", "pid": 812, "comm": "tail\u{1b}[2J"}],
    });
    record("finding", second, fields)
}

fn call(second: i64, op: &str, error: &str) -> Record {
    record(
        "call",
        second,
        json!({"op": op, "path": "/p", "error": error}),
    )
}

fn volume(second: i64) -> Record {
    let fields =
        json!({"phase": "volumes", "volume": "v", "volume_type": "csi", "duration_ns": SECOND});
    record("phase", second, fields)
}

fn teardown(second: i64, is_finished: bool) -> Record {
    let fields = json!({
        "duration_ns": second as u64 * SECOND, "finished": is_finished, "complete": is_finished,
        "phases": {"containers": SECOND, "volumes": SECOND},
    });
    record("teardown", second, fields)
}

fn spans_of(records: impl IntoIterator<Item = Record>) -> Vec<Span> {
    let mut traces = Traces::default();
    let mut spans: Vec<_> = records
        .into_iter()
        .flat_map(|of| traces.push(&of))
        .collect();
    spans.extend(traces.finish());
    spans.into_iter().map(|of| of.span).collect()
}

/// Each span as `parent > name`, after checking that they make one tree.
fn tree(spans: &[Span]) -> Vec<String> {
    let ids: BTreeSet<_> = spans.iter().map(|span| &span.span_id).collect();
    assert_eq!(ids.len(), spans.len(), "an id is used twice");
    assert!(spans.iter().all(|span| span.trace_id == spans[0].trace_id));
    let line = |span: &Span| match &span.parent_span_id[..] {
        [] => span.name.clone(),
        id => {
            let parent = spans.iter().find(|parent| parent.span_id == id);
            format!("{} > {}", parent.expect("a parent").name, span.name)
        }
    };
    spans.iter().map(line).collect()
}

#[test]
fn a_stuck_pod_shows_before_its_root_and_in_the_same_trace() {
    let mut traces = Traces::default();
    let mut push = |record| -> Vec<Span> {
        let spans = traces.push(&pinned(0, record));
        spans.into_iter().map(|of| of.span).collect()
    };
    let early = [push(call(2, "umount", "EBUSY")), push(held(2, 1, false))].concat();
    assert_eq!(early.len(), 2);
    let message = &early[1].status.as_ref().unwrap().message;
    assert!(message.contains(r"tail\x1b[2J (pid 812)"), "{message}");
    assert!(
        push(held(4, 2, false)).is_empty(),
        "one more attempt is no news"
    );

    let late = [
        push(held(8, 2, true)),
        push(volume(9)),
        push(teardown(10, true)),
    ]
    .concat();
    let blocked = &late[0];
    assert_eq!(
        blocked.end_time_unix_nano - blocked.start_time_unix_nano,
        6 * SECOND
    );
    assert_eq!(
        tree(&[early, late].concat()),
        [
            "pod teardown > umount EBUSY",
            "pod teardown > finding: held",
            "pod teardown > blocked: held",
            "volumes > csi volume",
            "pod teardown > containers",
            "pod teardown > volumes",
            "pod teardown",
        ]
    );
}

#[test]
fn a_blocked_stretch_is_told_as_it_was_before_its_holder_let_go() {
    let holders = json!([{"pid": 812, "released": true}]);
    let released = json!({"id": "f", "cause": "held", "holders": holders, "next_step": "restart"});
    let spans = spans_of([
        held(2, 1, false),
        record("finding", 5, released),
        held(8, 1, true),
    ]);
    let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
    assert_eq!(
        names[..3],
        ["finding: held", "released: held", "blocked: held"]
    );
    let blocked = format!("{:?}", spans[2]);
    assert!(
        blocked.contains("tail") && !blocked.contains("next_step"),
        "{blocked}"
    );
}

#[test]
fn records_without_a_start_get_the_same_ids_from_their_teardown() {
    let records = || [held(2, 1, false), volume(9), teardown(10, true)];
    let plain = spans_of(records());
    assert_eq!(plain, spans_of(records().map(|record| pinned(0, record))));
    assert_eq!(tree(&plain).len(), 6);
}

#[test]
fn routine_and_earlier_failures_are_no_spans() {
    let calls = [
        call(-500, "unlink", "EPERM"),
        call(1, "unlink", "ENOTEMPTY"),
        call(1, "umount", "EINVAL"),
        call(1, "open", "EACCES"),
    ];
    let spans = spans_of(calls.into_iter().chain([teardown(3, true)]));
    assert!(spans.iter().all(|span| span.status.is_none()), "{spans:?}");
}

#[test]
fn a_teardown_that_outlasts_a_shutdown_has_one_root() {
    let records = [
        held(2, 1, false),
        teardown(5, false),
        held(9, 1, true),
        volume(9),
        teardown(10, true),
    ];
    let tree = tree(&spans_of(records.map(|record| pinned(0, record))));
    assert_eq!(tree.iter().filter(|line| !line.contains('>')).count(), 1);
    assert_eq!(tree.last().unwrap(), "pod teardown > pod teardown, resumed");
}

#[test]
fn a_pod_that_is_torn_down_twice_has_two_traces() {
    let spans = spans_of([pinned(0, volume(1)), pinned(50, volume(51))]);
    let (first, second): (Vec<_>, Vec<_>) = spans
        .iter()
        .cloned()
        .partition(|span| span.trace_id == spans[0].trace_id);
    assert_eq!(tree(&first), tree(&second));
    assert_eq!(tree(&first).len(), 3);
}

#[test]
fn silence_ends_a_trace_unless_a_finding_stands() {
    let mut traces = Traces::default();
    traces.push(&pinned(0, held(1, 1, false)));
    assert!(traces.expire(time(100_000)).is_empty());
    traces.push(&pinned(0, held(100_000, 1, true)));
    assert!(traces.expire(time(100_001)).is_empty());
    assert_eq!(traces.expire(time(200_000)).len(), 1);
    assert!(traces.open.is_empty());
}

#[test]
fn a_trace_is_bounded_and_says_what_it_left_out() {
    let calls = (0..2 * MAX_TROUBLE_SPANS).map(|_| pinned(0, call(1, "umount", "EBUSY")));
    let spans = spans_of(calls);
    assert_eq!(tree(&spans).len(), MAX_TROUBLE_SPANS + 1);
    let root = format!("{:?}", spans.last().unwrap());
    assert!(
        root.contains("spans_left_out") && root.contains("IntValue(1000)"),
        "{root}"
    );
}
