//! Whether teardown got slower, and where.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use tracer_core::model::{Interval, Name, Phase};

use super::change::{CONFIDENCE, Z};
use super::{Change, Criteria, Distribution, GroupChanges, MIN_SAMPLES, Movement, Quantile, Run};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "measure", content = "name", rename_all = "snake_case")]
pub enum Measure {
    /// The whole teardown less `pod_dir`.
    Active,
    Phase(Phase),
    VolumeType(Name),
    Interval(Interval),
}

impl Measure {
    /// Whether it can fail a comparison. `pod_dir` is mostly a wait for a timer. One
    /// pod's volumes go together, so they are not the independent samples that the
    /// intervals need; they show where in `volumes` the time went, as the intervals do for `containers`.
    pub fn counts(&self) -> bool {
        !matches!(
            self,
            Self::Phase(Phase::PodDir) | Self::VolumeType(_) | Self::Interval(_)
        )
    }

    pub fn of<'a>(&self, run: &'a Run) -> Option<&'a Distribution> {
        match self {
            Self::Active => Some(&run.active),
            Self::Phase(phase) => run.phases.get(phase),
            Self::VolumeType(name) => run.volume_types.get(name),
            Self::Interval(interval) => run.intervals.get(interval),
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Active => f.write_str("until the pod is gone"),
            Self::Phase(phase) => phase.fmt(f),
            Self::VolumeType(name) => name.fmt(f),
            Self::Interval(Interval::PreStop) => f.write_str("containers: before SIGTERM"),
            Self::Interval(Interval::Sigterm) => f.write_str("containers: after SIGTERM"),
            Self::Interval(Interval::Sigkill) => f.write_str("containers: after SIGKILL"),
            Self::Interval(Interval::UntilObjectGone) => f.write_str("until the object is gone"),
            Self::Interval(other) => other.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shift {
    pub quantile: Quantile,
    #[serde(flatten)]
    pub change: Change,
    pub movement: Movement,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub measure: Measure,
    pub counted: bool,
    pub base_count: u64,
    pub new_count: u64,
    pub movement: Movement,
    /// The median and p90, or nothing if there are too few samples.
    pub quantiles: Vec<Shift>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stuck {
    pub base: u64,
    pub new: u64,
    /// What blocked a pod in the new run and none in the base run.
    pub new_causes: BTreeSet<Name>,
    pub regressed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    NoRegression,
    Regression,
    TooFewSamples,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub conclusion: Conclusion,
    #[serde(flatten)]
    pub criteria: Criteria,
    pub confidence: f64,
    pub measures: Vec<Row>,
    pub stuck: Stuck,
    /// If both runs are grouped.
    #[serde(flatten)]
    pub grouped: Option<GroupChanges>,
}

impl Row {
    fn new(measure: Measure, base: &Run, new: &Run, criteria: &Criteria) -> Self {
        let none = Distribution::default();
        let [base, new] = [base, new].map(|run| measure.of(run).unwrap_or(&none));
        let has_enough = base.count().min(new.count()) >= MIN_SAMPLES;
        let shift = |quantile| {
            let change = Change::between(base, new, quantile, Z).filter(|_| has_enough)?;
            Some(Shift {
                quantile,
                change,
                movement: criteria.judge(&change),
            })
        };
        let quantiles = [Quantile::P50, Quantile::P90].into_iter();
        let quantiles: Vec<Shift> = quantiles.filter_map(shift).collect();
        let movement = quantiles.iter().map(|shift| shift.movement).max();
        Self {
            counted: measure.counts(),
            measure,
            base_count: base.count(),
            new_count: new.count(),
            movement: movement.unwrap_or(Movement::TooFewSamples),
            quantiles,
        }
    }

    /// The first of its percentiles that makes it a regression.
    pub fn regression(&self) -> Option<&Shift> {
        let mut shifts = self.quantiles.iter();
        shifts.find(|shift| self.counted && shift.movement == Movement::Slower)
    }
}

impl Stuck {
    fn new(base: &Run, new: &Run) -> Self {
        let causes = |run: &Run| -> BTreeSet<Name> {
            let stories = run.stuck.listed.iter();
            stories.flat_map(|story| story.causes.clone()).collect()
        };
        let new_causes = &causes(new) - &causes(base);
        let (base, new) = (base.overview.teardowns, new.overview.teardowns);
        // A longer run may have more stuck pods, and a shorter one a larger share.
        let share = |stuck: u64, all: u64| u128::from(stuck) * u128::from(all);
        let has_more =
            new.stuck > base.stuck && share(new.stuck, base.all()) > share(base.stuck, new.all());
        Self {
            base: base.stuck,
            new: new.stuck,
            regressed: base.all() > 0 && (has_more || !new_causes.is_empty()),
            new_causes,
        }
    }
}

impl Comparison {
    pub fn new(base: &Run, new: &Run, criteria: Criteria) -> Self {
        let phases: BTreeSet<_> = base.phases.keys().chain(new.phases.keys()).collect();
        let volume_types = base.volume_types.keys().chain(new.volume_types.keys());
        let volume_types: BTreeSet<_> = volume_types.cloned().collect();
        let intervals: BTreeSet<_> = base.intervals.keys().chain(new.intervals.keys()).collect();
        let measures: Vec<Row> = std::iter::once(Measure::Active)
            .chain(phases.into_iter().copied().map(Measure::Phase))
            .chain(volume_types.into_iter().map(Measure::VolumeType))
            .chain(intervals.into_iter().copied().map(Measure::Interval))
            .map(|measure| Row::new(measure, base, new, &criteria))
            .collect();
        let stuck = Stuck::new(base, new);
        let grouped = base.grouped.as_ref().zip(new.grouped.as_ref());
        let grouped = grouped.map(|(base, new)| GroupChanges::new(base, new, &criteria));
        let mut groups = grouped.iter().flat_map(|grouped| &grouped.groups);
        // A run in which every pod got stuck has no samples, and is no less a regression.
        let has_regressed = stuck.regressed
            || measures.iter().any(|row| row.regression().is_some())
            || groups.clone().any(|group| group.regressed);
        let has_timed_group = groups.any(|group| group.base_count.min(group.new_count) > 0);
        let conclusion = if has_regressed {
            Conclusion::Regression
        } else if base.active.count().min(new.active.count()) < MIN_SAMPLES && !has_timed_group {
            Conclusion::TooFewSamples
        } else {
            Conclusion::NoRegression
        };
        Self {
            conclusion,
            criteria,
            confidence: CONFIDENCE,
            measures,
            stuck,
            grouped,
        }
    }

    /// What got slower: the phases by the time that they lost, then the total.
    pub fn regressions(&self) -> Vec<(&Measure, &Shift)> {
        let rows = self.measures.iter();
        let mut slower: Vec<_> = rows
            .filter_map(|row| Some((&row.measure, row.regression()?)))
            .collect();
        slower.sort_by_key(|(measure, shift)| {
            let lost = shift.change.difference();
            (**measure == Measure::Active, std::cmp::Reverse(lost))
        });
        slower
    }
}
