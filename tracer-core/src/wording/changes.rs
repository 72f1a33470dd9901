//! `--follow`: what is new in each answer, until nothing is left.

use std::fmt::Write;

use jiff::Timestamp;

use super::style::{FAINT, GOOD, STRONG, paint};
use super::{Verdicts, groups};
use crate::model::{Finding, Report, State, Verdict};

/// Remembers the last answer.
#[derive(Default)]
pub struct Changes(Option<Report<Verdict>>);

fn is_under_way(verdict: &Verdict) -> bool {
    !matches!(verdict.status.state, State::Running | State::Done)
}

/// Times and counts of attempts move all the time, and are no news.
fn is_same(one: &[Finding], other: &[Finding]) -> bool {
    let gist = |findings: &[Finding]| {
        let told = findings.iter().filter(|it| !it.is_only_waiting());
        Vec::from_iter(told.map(|it| (it.cause, it.effect, it.culprit.clone())))
    };
    gist(one) == gist(other)
}

impl Report<Verdict> {
    /// Whether no teardown is under way, and nothing blocks.
    pub fn is_clear(&self) -> bool {
        !self.pods.iter().any(is_under_way) && !self.is_blocked() && !self.is_inconclusive()
    }
}

impl Changes {
    /// The first answer in full, and then what has changed. `None` if nothing has.
    pub fn tell(&mut self, report: &Report<Verdict>, now: Timestamp) -> Option<String> {
        // A pod that is missing from it may well be there.
        if report.is_inconclusive() && self.0.as_ref().is_some_and(Report::is_inconclusive) {
            return None;
        }
        let Some(earlier) = self.0.replace(report.clone()) else {
            return Some(Verdicts(report, now).to_string());
        };
        let find = |among: &'_ Report<Verdict>, pod: &Verdict| {
            among
                .pods
                .iter()
                .position(|it| it.status.pod.uid == pod.status.pod.uid && is_under_way(it))
        };
        let mut news = report.clone();
        news.pods.retain(|pod| {
            let before = find(&earlier, pod).map(|at| &earlier.pods[at]);
            is_under_way(pod)
                && !before.is_some_and(|it| {
                    it.status.state == pod.status.state && is_same(&it.findings, &pod.findings)
                })
        });
        if is_same(&earlier.node_findings, &report.node_findings) {
            news.node_findings.clear();
        }
        news.gaps.retain(|gap| !earlier.gaps.contains(gap));
        news.notes.retain(|note| !earlier.notes.contains(note));

        let mut text = String::new();
        let gone = earlier
            .pods
            .iter()
            .filter(|pod| is_under_way(pod) && find(report, pod).is_none());
        for pod in gone.filter(|_| !report.is_inconclusive()) {
            let _ = writeln!(
                text,
                "{}  {}",
                paint(STRONG, &pod.status.pod),
                paint(GOOD, "has gone")
            );
        }
        if !news.pods.is_empty() || !news.node_findings.is_empty() || news.is_inconclusive() {
            let told = Verdicts(&news, now).to_string();
            // The heading sums up all the pods, so these need no summary of their own.
            let summary = groups::summary(&news.pods).to_string();
            let rest = told
                .split_once("\n\n")
                .filter(|(first, _)| first.contains(&summary));
            text += rest.map_or(&*told, |(_, rest)| rest);
        }
        if report.is_clear() {
            let _ = writeln!(
                text,
                "{}",
                paint(GOOD, "Nothing is being torn down any more.")
            );
        } else if text.is_empty() {
            return None;
        }
        let left = Some(&report.pods).filter(|_| !report.is_clear());
        let left = left.map_or(String::new(), |pods| format!("  {}", groups::summary(pods)));
        Some(format!(
            "\n{}\n{text}",
            paint(FAINT, format_args!("{}{left}", now.strftime("%TZ")))
        ))
    }
}
