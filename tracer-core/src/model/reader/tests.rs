use std::time::Duration;

use serde_json::json;

use super::*;
use crate::model::lenient::LONGEST_LIST;
use crate::model::record::{Loss, Teardown};
use crate::model::*;

fn error_of(line: &str) -> ParseError {
    Record::parse(line).unwrap_err()
}

fn finding() -> Finding {
    let next = NextStep::reads("look", Command::new("true"));
    Finding::new(Cause::Held, Gate::Volumes, "busy".into(), next)
}

fn line(fields: &str) -> String {
    format!(r#"{{"schema":1,"time":"2026-01-01T00:00:10Z",{fields}}}"#)
}

fn read(fields: &str) -> Record {
    Record::parse(&line(fields)).unwrap().unwrap()
}

fn teardown(fields: &str) -> Teardown {
    match read(&format!(r#""type":"teardown",{fields}"#)).body {
        Body::Teardown(teardown) => teardown,
        other => panic!("{other:?}"),
    }
}

#[test]
fn optional_fields_may_be_missing_or_null() {
    let bare = teardown(r#""duration_ns":5,"phases":{}"#);
    assert!(bare.complete && bare.finished);
    let nulls = r#""duration_ns":5,"phases":{"rootfs":null},"complete":null,"seq":null"#;
    assert_eq!(json!(teardown(nulls)), json!(bare));
}

#[test]
fn every_type_reads_from_its_required_fields() {
    let call = r#""type":"call","op":"vhd_open","path":"C:\\a","error":null,"duration_ns":1"#;
    assert!(matches!(read(call).body, Body::Call(call) if call.result_known));
    assert!(matches!(read(r#""type":"start""#).body, Body::Start(_)));
    let loss = read(r#""type":"loss","count":3"#);
    assert!(matches!(loss.body, Body::Loss(Loss { count: 3, .. })));
    let finding = read(r#""type":"finding","cause":"held","blocking":false"#);
    assert!(matches!(finding.body, Body::Finding(finding) if !finding.finding.blocking));
    let phase = read(r#""type":"phase","phase":"volumes","duration_ns":4e9"#);
    assert_eq!(phase.started_at().to_string(), "2026-01-01T00:00:06Z");
}

#[test]
fn what_is_unknown_is_passed_over_or_kept_as_text() {
    let unknown = r#"{"schema":1,"type":"weather","time":7,"duration_ns":"long"}"#;
    assert!(Record::parse(unknown).unwrap().is_none());
    let read = teardown(r#""duration_ns":5,"phases":{"gpu":1,"pod_dir":2},"new":[{}]"#);
    let phases: Vec<_> = read.phases.into_keys().collect();
    assert_eq!(phases, [Phase::PodDir, Phase::named("gpu")]);
    assert_eq!((phases[1].known(), phases[1].as_str()), (None, "gpu"));
}

#[test]
fn a_later_releases_finding_is_written_again_with_its_values() {
    let fields = r#""type":"finding","cause":"moon","gate":"tide","basis":"guessed","effect":null,
        "culprit":{"kind":"planet","name":"Mars","pid":7.0,"mass":3},"pod_uid":"not a UID",
        "step":{"run_on":"orbit","risk":"unknowable"},"holders":[{"kind":"gravity","fd":3e0}],
        "call":{"op":"tow","error":"ENEW","attempts":null}"#;
    let written = json!(read(fields));
    for (place, value) in [
        ("/cause", json!("moon")),
        ("/gate", json!("tide")),
        ("/basis", json!("guessed")),
        ("/pod_uid", json!("not a UID")),
        (
            "/culprit",
            json!({"kind": "planet", "name": "Mars", "pid": 7}),
        ),
        ("/step", json!({"run_on": "orbit", "risk": "unknowable"})),
        ("/holders/0/kind", json!("gravity")),
        ("/holders/0/fd", json!(3)),
        (
            "/call",
            json!({"op": "tow", "error": "ENEW", "attempts": 0}),
        ),
    ] {
        assert_eq!(written.pointer(place), Some(&value), "{place}");
    }
    // What the record does not say is not made up.
    for place in ["/effect", "/phase", "/holders/0/via", "/holders/0/path"] {
        assert_eq!(written.pointer(place), None, "{place}");
    }
}

#[test]
fn every_line_that_release_0_1_0_wrote_is_written_the_same_again() {
    let recordings = [
        include_str!("../../../../tests/recordings/0.1.0/stuck.jsonl"),
        include_str!("../../../../tests/recordings/0.1.0/daemon/history-00000001.jsonl"),
    ];
    for line in recordings.into_iter().flat_map(str::lines) {
        let again = json!(Record::parse(line).unwrap().unwrap());
        let mut original: serde_json::Value = serde_json::from_str(line).unwrap();
        if let Some(gaps) = original.get_mut("gaps") {
            *gaps = gaps
                .to_string()
                .replace("not seen: ", "Not checked: ")
                .parse()
                .unwrap();
        }
        for (name, value) in original.as_object().unwrap() {
            assert_eq!(again.get(name), Some(value), "{name} in {line}");
        }
    }
}

#[test]
fn a_newer_schema_is_refused_whatever_else_changed() {
    let newer = r#"{"type":{"a":1},"time":7,"schema":2}"#;
    assert_eq!(error_of(newer), ParseError::NewerSchema(2));
}

#[test]
fn a_bad_line_says_what_is_wrong() {
    for (line, reason) in [
        ("[1,\"teardown\"]".into(), "not a JSON object"),
        ("{}".into(), "missing field `schema`"),
        (line(r#""seq":1"#), "no `type`"),
        (line(r#""type":"teardown""#), "missing field `duration_ns`"),
        (line(r#""type":"teardown","duration_ns":-1"#), "`-1`"),
        (
            line(r#""type":"teardown","duration_ns":1,"phases":{"rootfs":"n/a"}"#),
            "in `phases.rootfs`: invalid type",
        ),
        (
            line(r#""type":"finding","cause":"a","holders":[{"pid":1e12}]"#),
            "in `holders[0].pid`: invalid value",
        ),
        (
            line(r#""type":"start","seq":"one""#),
            "in `seq`: invalid type",
        ),
        (line(r#""type":"loss","count":"\u001b[2J""#), "u{1b}[2J"),
        (line(r#""type":"start"} {"#), "trailing characters"),
    ] {
        let error = Record::parse(&line).unwrap_err().to_string();
        assert!(error.contains(reason), "{line}: {error}");
    }
}

#[test]
fn no_field_of_a_written_finding_is_lost() {
    let pod = PodRef {
        uid: PodUid::parse("a").unwrap(),
        namespace: Some(Name::new("shop")),
        name: Some(Name::new("web")),
        name_guessed: true,
    };
    let path = NodePath::new("/a");
    let second = Nanoseconds(Duration::from_secs(1));
    let holder = Holder {
        pid: Some(Pid(7)),
        comm: Some(Name::new("sh")),
        fd: Some(Fd(3)),
        handle: Some(HandleValue(4)),
        access: Some(AccessMask(1)),
        device: Some(Name::new("loop0")),
        pod: Some(pod.clone()),
        container: Some(Name::new("app")),
        unit: Some(Name::new("a.service")),
        since: Some(Timestamp::UNIX_EPOCH),
        released: true,
        truncated: true,
        ..Holder::new(HolderKind::Fd, path.clone(), Via::Mount)
    };
    let culprit = Culprit {
        pid: Some(Pid(7)),
        pod: Some(pod.clone()),
        workload: Some(Name::new("web")),
        ..Culprit::at(CulpritKind::File, &path)
    };
    let mut finding = Finding {
        path: Some(path),
        chain: vec![Link {
            who: culprit.clone(),
            waits_for: Some("a disk".into()),
            fault: Some("is stopped".into()),
            evidence: Basis::Observed,
            since: Some(Timestamp::UNIX_EPOCH),
        }],
        culprit: Some(culprit),
        logged: Some(LogQuote {
            writer: LogWriter::Kubelet,
            message: Name::new("no"),
            count: 2,
            time: Some(Timestamp::UNIX_EPOCH),
            retry_at: None,
        }),
        holders: vec![holder],
        evidence: vec!["seen".into()],
        warning: Some("careful".into()),
        call: Some(FailedCall {
            op: Op::Umount,
            error: Some(Errno::BUSY),
            attempts: 2,
            next_attempt_in: Some(second),
        }),
        ..finding()
    };
    (finding.grace_left, finding.files_per_second) = (Some(second), Some(9));
    let finding = FindingRecord {
        id: "1".into(),
        cleared: true,
        holders_omitted: Some(2),
        finding,
    };
    let written = Record {
        workload: Some(Name::new("web")),
        schema: SCHEMA,
        time: Timestamp::UNIX_EPOCH,
        node: Name::new("node"),
        teardown_started_at: None,
        seq: 1,
        pod: Some(pod),
        body: Body::Finding(Box::new(finding)),
    };
    let read = Record::parse(&json!(written).to_string()).unwrap().unwrap();
    assert_eq!(json!(read), json!(written));
}

#[test]
fn every_start_of_a_line_is_cut_off() {
    let whole = line(
        r#""type":"teardown","name":"\u00e9\ud83d\ude00","complete":false,"seq":null,
           "duration_ns":1.5e3,"phases":{"a":12},"new":[-1,true]"#,
    );
    for end in 1..whole.len() {
        assert_eq!(error_of(&whole[..end]), ParseError::CutOff);
    }
}

#[test]
fn a_list_has_a_limit() {
    let with = |count| {
        let holders = vec!["{}"; count].join(",");
        Record::parse(&line(&format!(
            r#""type":"finding","cause":"held","holders":[{holders}]"#
        )))
    };
    assert!(with(LONGEST_LIST).is_ok());
    let error = with(LONGEST_LIST + 1).unwrap_err().to_string();
    assert!(error.contains("limit of 20000 items"), "{error}");
}

#[test]
fn a_finding_with_any_number_of_holders_can_be_read_back() {
    let holder = |pid| Holder {
        pid: Some(Pid(pid)),
        ..Holder::new(HolderKind::Fd, NodePath::new("/"), Via::Mount)
    };
    let holders = std::iter::repeat_n(1, 50_000).chain([2]).map(holder);
    let mut finding = finding();
    finding.holders = holders.collect();
    let written = FindingRecord::new("1".into(), false, finding);
    let read: Finding = serde_json::from_value(json!(written)).unwrap();
    assert_eq!(
        read.holders.len() + written.holders_omitted.unwrap(),
        50_001
    );
    assert_eq!(read.holders[1].pid, Some(Pid(2)));
}
