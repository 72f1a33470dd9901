//! Real snapshots: what they say, and that no change to one can do harm.

use std::fs::File;
use std::io::{self, Read};

use flate2::read::GzDecoder;
use proptest::prelude::*;
use serde_json::{Value, json};
use tracer_core::model::{Basis, Cause, Gap, Report, Verdict};
use tracer_core::wording::{HolderLists, Verdicts};
use tracer_diagnosis::{Engine, Scope, Snapshot, SnapshotError};

use crate::seeded;

/// On a scratch node, with `--wait`: `fluent-bit` holds a volume of `shop/web-0`, whose umount
/// fails, and `backup` holds one of the running `shop/db-0`. The events of other pods on the same
/// kernel were taken out.
const HELD: &str = "0.2.0-held";

fn unpacked(name: &str) -> impl Read {
    let path = format!(
        "{}/tests/snapshots/{name}.json.gz",
        env!("CARGO_MANIFEST_DIR")
    );
    GzDecoder::new(File::open(path).unwrap())
}

/// One of `tests/snapshots/`.
pub fn snapshot(name: &str) -> Snapshot {
    Snapshot::read(unpacked(name)).unwrap()
}

fn document() -> Value {
    serde_json::from_reader(io::BufReader::new(unpacked(HELD))).unwrap()
}

fn why(document: &Value) -> Result<Report<Verdict>, SnapshotError> {
    Snapshot::read(document.to_string().as_bytes())?.why(None)
}

/// Each survey, or each inspection.
fn scans<'a>(document: &'a mut Value, part: &'a str) -> impl Iterator<Item = &'a mut Value> {
    let inputs = document["inputs"].as_array_mut().unwrap().iter_mut();
    inputs.filter_map(move |input| input.pointer_mut(part))
}

#[test]
fn a_snapshot_of_release_0_2_0_names_each_holder() {
    for (pod, basis, holder, is_blocked) in [
        ("shop/web-0", Basis::Observed, "fluent-bit", true),
        ("shop/db-0", Basis::Inferred, "backup", false),
    ] {
        let report = snapshot(HELD).why(Some(pod)).unwrap();
        let [finding] = &report.pods[0].findings[..] else {
            panic!("{report:#?}");
        };
        assert_eq!((finding.cause, finding.basis), (Cause::Held, basis));
        assert_eq!(finding.holders[0].comm.as_ref().unwrap().as_str(), holder);
        assert_eq!(report.is_blocked(), is_blocked);
    }
}

#[test]
fn a_gap_keeps_its_meaning() {
    let mut unreadable = document();
    let gap = json!({"node_unreadable": {"what": "the mount table", "reason": "EIO"}});
    scans(&mut unreadable, "/survey").for_each(|survey| survey["gaps"] = json!([gap]));
    scans(&mut unreadable, "/inspection/0").for_each(|found| found["gaps"] = json!([gap]));
    let report = why(&unreadable).unwrap();
    assert!(report.is_inconclusive());
    let (what, reason) = ("the mount table", "EIO".to_owned());
    assert!(report.gaps.contains(&Gap::NodeUnreadable { what, reason }));
    assert!(!why(&document()).unwrap().is_inconclusive());
}

#[test]
fn what_cannot_be_used_is_named() {
    let with = |changes: Value| {
        let mut document = document();
        document
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        why(&document).unwrap_err().to_string()
    };
    for (message, cause) in [
        (with(json!({"format": "other"})), "not a podhold snapshot"),
        (
            with(json!({"version": 2, "settings": 7})),
            "format version 2",
        ),
        (with(json!({"inputs": []})), "holds no scan"),
        (
            with(json!({"inputs": ["weather"], "podhold": "0.2.0"})),
            "damaged: unknown variant",
        ),
        (
            with(json!({"inputs": ["weather"], "podhold": "99.0.0"})),
            "podhold 99.0.0 wrote it",
        ),
    ] {
        assert!(message.contains(cause), "{message}");
    }
    let text = document().to_string();
    let cut_off = Snapshot::read(&text.as_bytes()[..text.len() / 2]);
    assert!(matches!(cut_off, Err(SnapshotError::CutOff)));
    assert!(matches!(
        Snapshot::read(io::repeat(b' ')),
        Err(SnapshotError::TooLarge)
    ));
}

#[test]
fn cycles_among_mounts_and_processes_are_harmless() {
    let mut document = document();
    let ring = |items: Vec<&mut Value>, id: &str| {
        let ids: Vec<Value> = items
            .iter()
            .map(|it| it.pointer(id).unwrap().clone())
            .collect();
        for (item, next) in items.into_iter().zip(ids.iter().cycle().skip(1)) {
            item["parent"] = next.clone();
        }
    };
    for part in ["/survey/mounts", "/inspection/0/mounts"] {
        for mounts in scans(&mut document, part) {
            ring(mounts.as_array_mut().unwrap().iter_mut().collect(), "/id");
        }
    }
    for processes in scans(&mut document, "/survey/processes") {
        ring(
            processes.as_object_mut().unwrap().values_mut().collect(),
            "/actor/pid",
        );
    }
    assert_eq!(
        why(&document).unwrap().pods[0].status.pod.to_string(),
        "shop/web-0"
    );
}

/// The JSON pointer of every number, flag and text.
fn leaves(value: &Value, at: &str, all: &mut Vec<String>) {
    let mut descend = |key: &str, value| {
        let key = key.replace('~', "~0").replace('/', "~1");
        leaves(value, &format!("{at}/{key}"), all);
    };
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, it)| descend(key, it)),
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, it)| descend(&index.to_string(), it));
        }
        _ => all.push(at.to_owned()),
    }
}

/// Of the same type, so that the file is mostly still read and the rules meet the value.
fn extreme(value: &Value, pick: usize) -> Value {
    let numbers = [0, 1, u32::MAX.into(), i64::MAX, i64::MIN];
    let texts = ["", "/", "C:\\", "\u{1b}[2J", "9999-12-30T00:00:00Z", "/…/a"];
    match value {
        Value::Number(_) => numbers[pick % numbers.len()].into(),
        Value::String(_) => texts[pick % texts.len()].into(),
        Value::Bool(flag) => (!flag).into(),
        _ => Value::Null,
    }
}

#[test]
fn a_changed_snapshot_is_refused_or_gives_text_that_is_safe_to_show() {
    let original = document();
    let mut places = Vec::new();
    leaves(&original, "", &mut places);
    let change = (prop::sample::select(places), any::<usize>());
    proptest!(seeded(), |(changes in prop::collection::vec(change, 1..6))| {
        let mut document = original.clone();
        for (place, pick) in changes {
            let value = document.pointer_mut(&place).unwrap();
            *value = extreme(value, pick);
        }
        let widest = |_: &Engine| Ok::<_, SnapshotError>((Scope { pod: None, all_holders: true }, ()));
        let snapshot = Snapshot::read(document.to_string().as_bytes());
        let text = match snapshot.and_then(|snapshot| snapshot.replay(widest)) {
            Ok((engine, ())) => {
                let (verdicts, holdings, now) = (engine.verdicts(), engine.holdings(None), engine.now());
                format!("{}{}", Verdicts(&verdicts, now), HolderLists(&holdings, now))
            }
            Err(error) => error.to_string(),
        };
        prop_assert!(!text.is_empty() && !text.contains("\u{1b}[2J"), "{}", text);
    });
}
