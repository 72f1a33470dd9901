//! What the daemon's clients ask of an engine that goes on watching the whole node.

use std::collections::BTreeSet;

use super::Engine;
use super::debouncer::in_order;
use crate::diagnosis::case::{Case, Life};
use crate::diagnosis::rules;
use crate::model::{Debounce, Finding, Moment, PodUid, Report, SelectError, State, Verdict};

/// Which pods a client wants a verdict on.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// For a running pod, the verdict needs a scan that was [asked](Engine::ask_about) for.
    One(&'a PodUid),
    /// Those that are being torn down or leak.
    OfNote,
    /// Also those that run, without findings.
    All,
}

impl Engine {
    /// Has the scans that follow go into these pods, even if they are running.
    pub fn ask_about(&mut self, pods: BTreeSet<PodUid>) {
        self.asked = pods;
    }

    /// When the latest scan began whose survey is in.
    pub fn last_survey(&self) -> Moment {
        self.node.survey.clock.moment
    }

    pub fn pods_on_node(&self) -> usize {
        self.node.survey.directories.len()
    }

    /// Like [`select`](Self::select), but a pod that has gone gives way to its successor.
    pub fn select_present(&self, selector: &str) -> Result<PodUid, SelectError> {
        let present: BTreeSet<&PodUid> = self.node.present_pods().collect();
        let cases = self.cases().filter(|case| present.contains(case.uid));
        match self.select_among(selector, cases) {
            Err(SelectError::Unknown(_)) => self.select(selector),
            selected => selected,
        }
    }

    /// What a cold `why` would say, with all that has been traced.
    pub fn answer(&self, wanted: Wanted) -> Report<Verdict> {
        let present: BTreeSet<&PodUid> = self.node.present_pods().collect();
        let cases = self.cases().filter(|case| match wanted {
            Wanted::One(uid) => case.uid == uid,
            _ => {
                present.contains(case.uid) || !self.pods[case.uid].debouncer.confirmed().is_empty()
            }
        });
        let verdicts = cases.map(|case| {
            let findings = match case.life {
                Life::Running if matches!(wanted, Wanted::One(_)) => self.would_block(&case),
                _ => self.pods[case.uid]
                    .debouncer
                    .confirmed_on_request(case.now(), case.pod.timeline.progress),
            };
            let findings = self.or_in_doubt(&case, findings);
            let mut status = self.status(&case, &findings);
            if !present.contains(case.uid) && findings.is_empty() {
                (status.state, status.gate) = (State::Done, None);
                (status.started_at, status.elapsed) = (None, None);
            }
            Verdict { status, findings }
        });
        let is_wanted = |verdict: &Verdict| match (wanted, verdict.status.state) {
            (Wanted::OfNote, State::Running) => false,
            (Wanted::OfNote, State::Done) => !verdict.findings.is_empty(),
            _ => true,
        };
        let mut verdicts: Vec<Verdict> = verdicts.filter(is_wanted).collect();
        verdicts
            .sort_by_cached_key(|verdict| (verdict.status.state, verdict.status.pod.to_string()));
        let node_case = self
            .node_case()
            .filter(|_| !matches!(wanted, Wanted::One(_)));
        let node_findings = node_case.map(|case| {
            self.pods[case.uid]
                .debouncer
                .confirmed_on_request(case.now(), None)
        });
        Report {
            node_findings: node_findings.unwrap_or_default(),
            ..self.report_of(verdicts)
        }
    }

    /// Whether a finding of this pod, or of any, needs another scan before it is confirmed.
    pub fn is_in_doubt(&self, uid: Option<&PodUid>) -> bool {
        let now = self.last_survey();
        let mut pods = self
            .pods
            .iter()
            .filter(|(own, _)| uid.is_none_or(|uid| uid == *own));
        pods.any(|(_, pod)| {
            let confirmed = pod
                .debouncer
                .confirmed_on_request(now, pod.history.timeline.progress);
            confirmed.len() < pod.debouncer.count()
        })
    }

    fn would_block(&self, case: &Case) -> Vec<Finding> {
        let mut findings = rules::judge(case);
        // One scan cannot tell these from what is over in a moment.
        findings.retain(|finding| finding.debounce != Debounce::Transient);
        in_order(findings)
    }
}
