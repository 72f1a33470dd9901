//! Fuzzes all that lies behind the reader, with a real recording whose values are changed.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tracer_core::model::record::Record;
use tracer_core::model::text::is_hazard;

use super::{Contrast, Report, html, markdown, text};
use crate::stats::{Criteria, MIN_SAMPLES, Tally};

const RECORDING: &str = include_str!("../../../tests/recordings/0.1.0/stuck.jsonl");

fn extremes() -> Vec<Value> {
    let values = json!([
        null,
        true,
        false,
        0,
        1,
        -1,
        0.5,
        1e19,
        u64::MAX,
        i64::MAX,
        [],
        {},
        [{}],
        "",
        "é",
        "<script>\u{1b}[2J\u{202e}\r",
        "é".repeat(300),
        "pod_dir",
        "teardown",
        "finding",
        "-009999-01-03T00:00:00Z",
        "1970-01-01T00:00:00Z",
        "9999-12-30T00:00:00Z",
    ]);
    serde_json::from_value(values).unwrap()
}

/// The JSON pointer of every value inside `value`.
fn places(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (format!("{at}/{name}"), field))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (format!("{at}/{index}"), item))
            .collect(),
        _ => Vec::new(),
    };
    let nested = children.iter().flat_map(|(at, child)| places(child, at));
    nested
        .chain(children.iter().map(|(at, _)| at.clone()))
        .collect()
}

/// Each teardown is counted often enough for a comparison.
fn report(records: &[Value]) -> Report {
    let mut tally = Tally::new(10);
    for record in records {
        let times = if record["type"] == "teardown" {
            MIN_SAMPLES
        } else {
            1
        };
        if let Ok(Some(record)) = Record::parse(&record.to_string()) {
            (0..times).for_each(|_| tally.add(&record));
        }
    }
    Report {
        schema: 1,
        sources: Vec::new(),
        warnings: Vec::new(),
        run: tally.finish(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(8),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_values_give_safe_output(
        changes in prop::collection::vec((any::<[Index; 2]>(), select(extremes())), 1..200),
    ) {
        let parse = |line| serde_json::from_str(line).unwrap();
        let real: Vec<Value> = RECORDING.lines().map(parse).collect();
        let mut changed = real.clone();
        for ([record, place], value) in changes {
            let record = record.get_mut(&mut changed);
            let place = place.get(&places(record, "")).clone();
            *record.pointer_mut(&place).unwrap() = value;
        }
        let criteria = Criteria { threshold: 10.0, min_change: Default::default() };
        let contrast = Contrast::new(report(&real), report(&changed), criteria);

        let mut terminal = String::new();
        text::report(&mut terminal, &contrast.new).unwrap();
        text::comparison(&mut terminal, &contrast).unwrap();
        for hazard in ["\x1b[2J", "\r", "\u{202e}"] {
            prop_assert!(!terminal.contains(hazard), "{hazard:?}");
        }
        let pages = [
            html::report(&contrast.new),
            html::comparison(&contrast),
            markdown::comparison(&contrast),
        ];
        for page in pages {
            prop_assert!(!page.contains(|character| character != '\n' && is_hazard(character)));
            for flaw in ["<script", "NaN", "inf%", "\"inf"] {
                prop_assert!(!page.contains(flaw), "{flaw}");
            }
        }
        let json = serde_json::to_string(&contrast).unwrap();
        prop_assert!(!json.contains("_percent\":null"));
    }
}
