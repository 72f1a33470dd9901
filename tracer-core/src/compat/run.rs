//! The statistics of release 0.1.0, over the types of [`recorded`](super::recorded).

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::recorded::{Finding, Pod, Record, convert};
use crate::model::Name;
use crate::model::Nanoseconds;
use crate::model::Phase;
use crate::stats;
pub use crate::stats::{
    Change, Comparison, Conclusion, Counts, Criteria, Distribution, List, MIN_SAMPLES, Measure,
    Movement, Node, Outcome, Overview, Quantile, Row, Shift, Step, Stuck,
};

pub struct Tally(stats::Tally);

impl Tally {
    pub fn new(slowest: usize) -> Self {
        Self(stats::Tally::new(slowest))
    }

    pub fn add(&mut self, record: &Record) {
        if let Some(record) = record.current() {
            self.0.add(&record);
        }
    }

    pub fn end_recording(&mut self) {
        self.0.end_recording();
    }

    pub fn finish(self) -> Run {
        let run = self.0.finish();
        Run {
            overview: run.overview.clone(),
            total: run.total.clone(),
            active: run.active.clone(),
            phases: run.phases.clone(),
            volume_types: run.volume_types.clone(),
            slowest: run.slowest.iter().filter_map(Story::of).collect(),
            stuck: each(&run.stuck, Story::of),
            incomplete: each(&run.incomplete, Story::of),
            findings: each(&run.findings, Occurrence::of),
            current: run,
        }
    }
}

fn each<From, To>(list: &List<From>, convert: fn(&From) -> Option<To>) -> List<To> {
    List {
        listed: list.listed.iter().filter_map(convert).collect(),
        omitted: list.omitted,
    }
}

#[derive(Debug, Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub overview: Overview,
    pub total: Distribution,
    pub active: Distribution,
    pub phases: BTreeMap<Phase, Distribution>,
    pub volume_types: BTreeMap<Name, Distribution>,
    pub slowest: Vec<Story>,
    pub stuck: List<Story>,
    pub incomplete: List<Story>,
    pub findings: List<Occurrence>,
    #[serde(skip)]
    pub current: stats::Run,
}

/// So that [`Comparison::new`] and [`Measure::of`] take it.
impl Deref for Run {
    type Target = stats::Run;

    fn deref(&self) -> &stats::Run {
        &self.current
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Occurrence {
    pub pod: Option<Pod>,
    pub node: Option<Name>,
    pub first_seen: Timestamp,
    pub cleared_at: Option<Timestamp>,
    #[serde(flatten)]
    pub finding: Finding,
}

impl Occurrence {
    fn of(occurrence: &stats::Occurrence) -> Option<Self> {
        Some(Self {
            pod: occurrence.pod.as_ref().map(Pod::of),
            node: occurrence.node.clone(),
            first_seen: occurrence.first_seen,
            cleared_at: occurrence.cleared_at,
            finding: convert(occurrence)?,
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Story {
    #[serde(flatten)]
    pub pod: Pod,
    pub node: Option<Name>,
    pub outcome: Outcome,
    pub started_at: Timestamp,
    #[serde(rename = "duration_ns")]
    pub duration: Nanoseconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed_at: Option<Timestamp>,
    pub causes: BTreeSet<Name>,
    pub steps: Vec<Step>,
    #[serde(skip)]
    pub current: stats::Story,
}

impl Story {
    fn of(story: &stats::Story) -> Option<Self> {
        Some(Self {
            pod: convert(&story.pod)?,
            node: story.node.clone(),
            outcome: story.outcome,
            started_at: story.started_at,
            duration: story.duration,
            blocked_at: story.blocked_at,
            freed_at: story.freed_at,
            causes: story.causes.clone(),
            steps: story.steps.clone(),
            current: story.clone(),
        })
    }

    pub fn offset(&self, time: Timestamp) -> Duration {
        self.current.offset(time)
    }

    pub fn waterfall(&self) -> impl Iterator<Item = (Duration, &Step)> {
        self.current.waterfall()
    }

    pub fn phases(&self) -> impl Iterator<Item = &Step> {
        self.current.phases()
    }
}
