use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tracer_core::model::record::Record;
use tracer_core::model::{Name, Phase, PodUid};

use super::{blocker, record, run, teardown};
use crate::stats::distribution::Samples;
use crate::stats::{Counts, Outcome, PodTeardown, Tally};

fn uids(stories: &[PodTeardown]) -> Vec<&str> {
    stories.iter().map(|story| story.pod.uid.as_str()).collect()
}

fn phase(pod: &str, second: i64) -> Record {
    let fields = json!({"phase": "containers", "duration_ns": 1e9});
    record("phase", pod, second, fields)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(6),
        ..ProptestConfig::default()
    })]

    #[test]
    fn percentiles_are_within_a_thousandth_of_the_sorted_samples(
        values in prop::collection::vec((0..1u64 << 60, 0..60u32), 1..300),
    ) {
        let mut values: Vec<u64> = values.into_iter().map(|(bits, shift)| bits >> shift).collect();
        let mut samples = Samples::default();
        values.iter().for_each(|value| samples.add(Duration::from_nanos(*value)));
        let distribution = samples.finish();
        values.sort_unstable();
        prop_assert_eq!(distribution.values().map(|(_, count)| count).sum::<u64>(), values.len() as u64);
        prop_assert_eq!(distribution.max(), values.last().copied().map(Duration::from_nanos));
        for percent in [50, 90, 99] {
            let exact = values[(values.len() * usize::from(percent)).div_ceil(100) - 1];
            let found = distribution.percentile(percent).unwrap().as_nanos() as u64;
            prop_assert!(found.abs_diff(exact) <= exact / 1000, "{found} for {exact}");
        }
    }
}

#[test]
fn the_longest_duration_that_a_record_can_hold_is_counted() {
    let fields = json!({"duration_ns": u64::MAX, "phases": {"rootfs": u64::MAX, "volumes": 0}});
    let run = run([record("teardown", "a", 0, fields)]);
    assert!(run.total.percentile(50).unwrap().as_secs() > 100 * 365 * 86_400);
    assert_eq!(run.slowest[0].waterfall().count(), 2);
}

#[test]
fn incomplete_teardowns_are_counted_apart() {
    let incomplete = |pod, finished: bool| {
        let fields = json!({"duration_ns": 5e9, "complete": false, "finished": finished});
        record("teardown", pod, 5, fields)
    };
    let run = run([
        teardown("whole", 100),
        incomplete("partial", true),
        incomplete("stopped", false),
        phase("killed", 4),
    ]);
    let counts = Counts {
        complete: 1,
        unfinished: 2,
        partial: 1,
        stuck: 0,
    };
    assert_eq!(run.overview.teardowns, counts);
    assert_eq!(run.total.max(), Some(Duration::from_millis(100)));
    assert_eq!(
        uids(&run.incomplete.listed),
        ["partial", "stopped", "killed"]
    );
}

#[test]
fn a_teardown_that_spans_a_restart_of_the_daemon_counts_once() {
    let told = |pod, seconds: u64, finished: bool| {
        let fields = json!({"duration_ns": seconds * 1_000_000_000, "complete": false, "finished": finished});
        record("teardown", pod, 60, fields)
    };
    let run = run([
        blocker("held", "held", 1),
        told("held", 20, false),
        told("slow", 20, false),
        told("held", 30, true),
        told("slow", 30, true),
    ]);
    let counts = Counts {
        complete: 0,
        unfinished: 0,
        partial: 2,
        stuck: 1,
    };
    assert_eq!(run.overview.teardowns, counts);
    assert_eq!(uids(&run.incomplete.listed), ["slow"]);
    assert_eq!(uids(&run.stuck.listed), ["held"]);
    assert_eq!(run.stuck.listed[0].causes.len(), 1);
}

#[test]
fn the_order_of_a_pods_records_changes_no_count() {
    let records = [phase("a", 1), blocker("a", "held", 2), teardown("a", 9)];
    for order in [[0, 1, 2], [0, 2, 1], [2, 1, 0], [2, 0, 1], [1, 2, 0]] {
        let run = run(order.map(|index| records[index].clone()));
        let counts = run.overview.teardowns;
        assert_eq!((counts.complete, counts.all(), counts.stuck), (1, 1, 1));
        assert_eq!(uids(&run.stuck.listed), ["a"], "{order:?}");
    }
}

#[test]
fn a_teardown_that_outlasts_all_others_is_stuck_without_a_finding() {
    let end = record("loss", "", 60, json!({"count": 2}));
    let run = run([
        teardown("a", 30_000),
        phase("old", 1),
        phase("young", 40),
        end,
    ]);
    assert_eq!(uids(&run.stuck.listed), ["old"]);
    assert_eq!(uids(&run.incomplete.listed), ["young"]);
    assert_eq!((run.incomplete.omitted, run.overview.lost_events), (0, 2));
}

#[test]
fn an_open_teardown_lasts_only_as_long_as_its_own_recording() {
    let mut tally = Tally::new(1);
    tally.add(&phase("a", 1));
    tally.end_recording();
    tally.add(&phase("b", 1000));
    let run = tally.finish();
    assert_eq!(run.overview.teardowns.stuck, 0);
    assert_eq!(run.incomplete.listed[0].duration.0, Duration::from_secs(1));
}

#[test]
fn a_finding_is_listed_once_as_it_last_stood() {
    let finding = |second, attempts: u32, cleared: bool| {
        let fields = json!({"cause": "held", "call": {"attempts": attempts}, "cleared": cleared});
        record("finding", "a", second, fields)
    };
    let run = run([
        finding(1, 1, false),
        finding(2, 2, false),
        finding(3, 0, true),
        teardown("a", 1),
    ]);
    let [found] = &run.findings.listed[..] else {
        panic!("{:?}", run.findings);
    };
    assert_eq!(found.finding.call.as_ref().unwrap().attempts, 2);
    assert_eq!(found.first_seen.as_second(), 1);
    assert_eq!(found.cleared_at, run.stuck.listed[0].freed_at);
    assert_eq!(found.cleared_at.unwrap().as_second(), 3);
    assert_eq!(run.stuck.listed[0].outcome, Outcome::Complete);
    assert_eq!(uids(&run.slowest), ["a"]);
}

#[test]
fn a_leak_is_no_teardown() {
    let fields = json!({"cause": "leaked_mount", "blocking": false, "effect": "leaks"});
    let run = run([record("finding", "a", 0, fields)]);
    assert_eq!(run.overview.teardowns, Counts::default());
    assert_eq!(run.findings.count(), 1);
}

#[test]
fn the_slowest_are_kept_and_volumes_go_by_type() {
    let volume = json!({"phase": "volumes", "duration_ns": 7, "volume": "v", "volume_type": "csi"});
    let teardowns = [("a", 3), ("b", 9), ("c", 1), ("d", 7), ("e", 8)];
    let teardowns = teardowns.map(|(pod, time)| teardown(pod, time));
    let run = run([record("phase", "b", 0, volume)]
        .into_iter()
        .chain(teardowns));
    assert_eq!(uids(&run.slowest), ["b", "e", "d"]);
    assert_eq!(run.slowest[0].steps.len(), 2);
    assert_eq!(run.volume_types[&Name::new("csi")].count(), 1);
    assert_eq!(run.phases[&Phase::Volumes].count(), 5);
}

#[test]
fn counts_stay_exact_when_detail_runs_out() {
    let pods = 0..30_000;
    let mut template = blocker("", "held", 0);
    let run = run(pods.clone().chain(pods).map(|pod| {
        template.pod.as_mut().unwrap().uid = PodUid::unchecked(&pod.to_string());
        template.clone()
    }));
    let counts = run.overview.teardowns;
    assert_eq!((counts.unfinished, counts.stuck), (30_000, 30_000));
    assert!(run.findings.omitted > 0 && run.stuck.omitted > 0);
    assert_eq!((run.findings.count(), run.stuck.count()), (30_000, 30_000));
}
