use serde_json::json;
use tracer_core::model::record::Record;

use super::comparing::{DEFAULT, Random};
use super::{record, run};
use crate::stats::{By, Comparison, Conclusion, Run, Tally};

fn stop(workload: &str, index: usize, seconds: f64) -> Record {
    let (name, time) = (format!("{workload}-{index}"), (seconds * 1e9) as u64);
    let fields = json!({"namespace": "app", "name": name, "duration_ns": time, "phases": {"containers": time}});
    record("teardown", &name, 100, fields)
}

fn by_workload(records: impl IntoIterator<Item = Record>) -> Run {
    let mut tally = Tally::new(0).grouped(Some(By::Workload));
    records.into_iter().for_each(|record| tally.add(&record));
    tally.finish()
}

/// Two large workloads and ten of two pods. `checkout` is one of those, and takes this long.
fn rollout(random: &mut Random, checkout: f64) -> Run {
    let small = (1..10).map(|number| (format!("w{number}"), 2, f64::from(number)));
    let others = [
        ("web", 40, 0.3),
        ("api", 25, 4.0),
        ("checkout", 2, checkout),
    ];
    let workloads =
        small.chain(others.map(|(name, pods, seconds)| (name.to_owned(), pods, seconds)));
    let mut records = Vec::new();
    for (name, pods, own) in workloads {
        // A busy node adds its noise to what the workload itself takes.
        records.extend((0..pods).map(|index| stop(&name, index, own + 0.5 * random.spread())));
    }
    by_workload(records)
}

#[test]
fn two_pods_that_stop_far_more_slowly_are_named_and_equal_runs_are_not() {
    const TRIALS: usize = 200;
    let mut random = Random(7);
    let mut compare = |checkout| {
        Comparison::new(
            &rollout(&mut random, 0.2),
            &rollout(&mut random, checkout),
            DEFAULT,
        )
    };
    let alarms = (0..TRIALS)
        .filter(|_| compare(0.2).conclusion != Conclusion::NoRegression)
        .count();
    println!("{alarms} false alarms in {TRIALS}, by workload");
    assert!(alarms <= TRIALS / 20);
    for _ in 0..TRIALS / 10 {
        let grouped = compare(11.0).grouped.unwrap();
        assert_eq!(
            grouped.regressions().next().unwrap().name.as_str(),
            "app/checkout"
        );
    }
}

#[test]
fn a_finding_that_a_small_group_did_not_have_is_a_regression() {
    let steady = || (0..2).map(|index| stop("db", index, 1.0));
    for (cause, conclusion) in [
        ("grace_period", Conclusion::Regression),
        ("unknown", Conclusion::NoRegression),
    ] {
        let fields = json!({"namespace": "app", "name": "db-0", "cause": cause, "blocking": false});
        let new = by_workload(
            [record("finding", "db-0", 99, fields)]
                .into_iter()
                .chain(steady()),
        );
        assert_eq!(
            Comparison::new(&by_workload(steady()), &new, DEFAULT).conclusion,
            conclusion
        );
    }
}

#[test]
fn recordings_that_overlap_count_a_teardown_once() {
    let teardown = |second, complete| {
        record(
            "teardown",
            "a",
            second,
            json!({"duration_ns": 5_000_000_000_u64, "complete": complete}),
        )
    };
    let counts = |records: [Record; 2]| {
        let counts = run(records).overview.teardowns;
        (counts.complete, counts.partial)
    };
    assert_eq!(counts([teardown(100, true), teardown(100, true)]), (1, 0));
    assert_eq!(counts([teardown(100, false), teardown(101, true)]), (1, 0));
    assert_eq!(counts([teardown(100, true), teardown(100, false)]), (1, 0));
    // A static pod comes back under its UID.
    assert_eq!(counts([teardown(100, true), teardown(200, true)]), (2, 0));
}
