use std::time::Duration;

use serde_json::json;

use super::*;
use crate::model::{
    AccessMask, Cause, Command, Errno, Fd, HandleValue, HolderKind, Nanoseconds, NextStep,
    NodePath, Op, Phase, Pid, PodRef, PodUid, Via, finding, holder,
};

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
    assert_eq!(teardown(nulls), bare);
}

#[test]
fn every_type_reads_from_its_required_fields() {
    let call = r#""type":"call","op":"vhd_open","path":"C:\\a","error":null,"duration_ns":1"#;
    assert!(matches!(read(call).body, Body::Call(call) if call.result_known));
    assert!(matches!(read(r#""type":"start""#).body, Body::Start(_)));
    let loss = read(r#""type":"loss","count":3"#);
    assert!(matches!(loss.body, Body::Loss(Loss { count: 3, .. })));
    let finding = read(r#""type":"finding","cause":"held","blocking":false"#);
    assert!(matches!(finding.body, Body::Finding(finding) if !finding.blocking));
    let phase = read(r#""type":"phase","phase":"volumes","duration_ns":4e9"#);
    assert_eq!(phase.started_at().to_string(), "2026-01-01T00:00:06Z");
}

#[test]
fn what_is_unknown_is_passed_over_or_kept_as_text() {
    let unknown = r#"{"schema":1,"type":"weather","time":7,"duration_ns":"long"}"#;
    assert_eq!(Record::parse(unknown), Ok(None));
    let read = teardown(r#""duration_ns":5,"phases":{"gpu":1,"pod_dir":2},"new":[{}]"#);
    let phases: Vec<_> = read.phases.into_keys().collect();
    let gpu = PhaseName::Other(Name::new("gpu"));
    assert_eq!(phases, [PhaseName::Known(Phase::PodDir), gpu]);
}

#[test]
fn a_newer_schema_is_refused_whatever_else_changed() {
    let newer = r#"{"type":{"a":1},"time":7,"schema":2}"#;
    assert_eq!(Record::parse(newer), Err(ParseError::NewerSchema(2)));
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
    let holder = holder::Holder {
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
        ..holder::Holder::new(HolderKind::Fd, path.clone(), Via::Mount)
    };
    let fix = NextStep::new("close it", Command::new("true"));
    let mut finding = finding::Finding::new(Cause::Held, Phase::Volumes, "busy".into(), fix)
        .at(&path)
        .holders(vec![holder])
        .evidence(["seen".into()])
        .warning(Some("careful".into()))
        .traced(Some(finding::FailedCall {
            op: Op::Umount,
            error: Some(Errno::BUSY),
            attempts: 2,
            next_attempt_in: Some(second),
        }));
    (finding.grace_left, finding.files_per_second) = (Some(second), Some(9));
    let finding = record::FindingRecord {
        id: "1".into(),
        cleared: true,
        holders_omitted: Some(2),
        finding,
    };
    let written = record::Record {
        schema: SCHEMA,
        time: Timestamp::UNIX_EPOCH,
        node: Name::new("node"),
        teardown_started_at: None,
        seq: 1,
        pod: Some(pod.clone()),
        body: record::Body::Finding(Box::new(finding.clone())),
    };
    let read = Record::from_written(&written).unwrap().unwrap();
    assert_eq!(json!(read.pod), json!(pod));
    assert!(matches!(read.body, Body::Finding(read) if json!(read) == json!(finding)));
}

#[test]
fn every_start_of_a_line_is_cut_off() {
    let whole = line(
        r#""type":"teardown","name":"\u00e9\ud83d\ude00","complete":false,"seq":null,
           "duration_ns":1.5e3,"phases":{"a":12},"new":[-1,true]"#,
    );
    for end in 1..whole.len() {
        assert_eq!(Record::parse(&whole[..end]), Err(ParseError::CutOff));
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
    assert!(with(field::LONGEST_LIST).is_ok());
    let error = with(field::LONGEST_LIST + 1).unwrap_err().to_string();
    assert!(error.contains("limit of 20000 items"), "{error}");
}

#[test]
fn a_finding_with_any_number_of_holders_can_be_read_back() {
    let holder = |pid| holder::Holder {
        pid: Some(Pid(pid)),
        ..holder::Holder::new(HolderKind::Fd, NodePath::new("/"), Via::Mount)
    };
    let holders = std::iter::repeat_n(1, 50_000).chain([2]).map(holder);
    let fix = NextStep::new("close it", Command::new("true"));
    let finding = finding::Finding::new(Cause::Held, Phase::Volumes, "busy".into(), fix);
    let written = record::FindingRecord::new("1".into(), false, finding.holders(holders.collect()));
    let read: Finding = serde_json::from_value(json!(written)).unwrap();
    assert_eq!(
        read.holders.len() as u64 + read.holders_omitted.unwrap(),
        50_001
    );
    assert_eq!(read.holders[1].pid, Some(2));
}

#[test]
fn the_json_schema_names_every_cause() {
    let schema = include_str!("../../../../docs/record.schema.json");
    let schema: serde_json::Value = serde_json::from_str(schema).unwrap();
    let causes: Vec<_> = <Cause as strum::IntoEnumIterator>::iter().collect();
    let documented = &schema["$defs"]["finding"]["properties"]["cause"]["examples"];
    assert_eq!(*documented, json!(causes));
}
