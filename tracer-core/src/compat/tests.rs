#![expect(deprecated, reason = "it is a program of release 0.1.0")]

use serde_json::{Value, json};

use super::recorded::{Body, Record};
use super::run::{Comparison, Criteria, Tally};
use crate::model::Nanoseconds;

#[test]
fn a_program_of_release_0_1_0_gets_the_report_that_it_got() {
    let recording = include_str!("../../../tests/recordings/0.1.0/stuck.jsonl");
    let expected = include_str!("../../../tests/recordings/0.1.0/report.json");
    let (mut tally, mut headlines) = (Tally::new(10), Vec::new());
    for line in recording.lines() {
        let record = Record::parse(line).unwrap().unwrap();
        if let Body::Finding(finding) = &record.body {
            assert!(finding.repeats(finding));
            headlines.push(finding.headline());
        }
        tally.add(&record);
    }
    let held = "emptyDir \"cache\" cannot be unmounted: held by sleep (pid 739)";
    assert!(headlines.iter().any(|it| it == held), "{headlines:?}");

    let run = tally.finish();
    let expected: Value = serde_json::from_str(expected).unwrap();
    for (name, value) in json!(run).as_object().unwrap() {
        assert_eq!(*value, expected[name], "{name}");
    }
    let criteria = Criteria {
        threshold: 10.0,
        min_change: Nanoseconds::default(),
    };
    assert_eq!(Comparison::new(&run, &run, criteria).stuck.new, 2);
}
