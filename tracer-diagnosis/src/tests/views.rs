//! The logs alone and the API server alone know less than the node, and must not contradict it.

use tracer_core::model::{Culprit, Report, Verdict};

use super::*;
use crate::views::{by_api_server, by_logs};

impl Scenario {
    /// Something has happened since the last error that no log tells of.
    pub fn since_the_last_error(mut self) -> Self {
        self.is_log_outdated = true;
        self
    }

    #[track_caller]
    pub(super) fn assert_views_agree(&self, answer: &Answer) {
        let Some(full) = answer.0.pods.iter().find(|it| it.status.pod.uid == uid()) else {
            return;
        };
        let mut objects = self.objects.iter().flatten();
        if let Some(object) = objects.find(|it| it.uid == uid() && it.mirror_uid.is_none()) {
            let node = Name::new("node-1");
            let verdict = by_api_server(object.clone(), node, NodeHealth::Fine, wall_ago(0));
            assert_agrees("the API server", &verdict, full, answer);
        }
        if self.is_log_outdated {
            return;
        }
        let mut digest = self.logs.clone();
        let logged = digest.pods.entry(uid()).or_default();
        logged.is_deleted = digest.deletions_heard.contains_key(&uid());
        let report = by_logs(&digest, Some(uid().as_str())).unwrap();
        assert_agrees("the logs", &report.pods[0], full, answer);
    }
}

#[track_caller]
fn assert_agrees(view: &str, partial: &Verdict, full: &Verdict, answer: &Answer) {
    let shown = Answer(Report {
        pods: vec![partial.clone()],
        node_findings: Vec::new(),
        ..answer.0.clone()
    });
    let both = format!("by {view}:\n{shown}\nby the node:\n{answer}");
    if full.is_blocked() {
        let is_all_clear = partial.status.state == State::Done
            || (partial.status.state == State::TearingDown
                && view == "the logs"
                && partial.findings.is_empty()
                && partial.status.gaps.is_empty());
        assert!(!is_all_clear, "a false all-clear {both}");
    }
    let Some(own) = partial.findings.iter().find(|it| it.blocking) else {
        let mut steps = partial.findings.iter().flat_map(|it| &it.step);
        return assert!(
            steps.all(|it| it.risk != Risk::Destroys),
            "a harmful step {both}"
        );
    };
    assert!(full.is_blocked(), "stuck {both}");
    assert!(
        own.gate <= full.findings[0].gate,
        "past the node's gate {both}"
    );
    // It may stop short of the node's culprit, but not point elsewhere.
    if let Some(culprit) = &own.culprit {
        let is_on_the_way = |who: &Culprit| {
            let paths = culprit.path.as_ref().zip(who.path.as_ref());
            who.kind == culprit.kind || paths.is_some_and(|(own, theirs)| own.is_within(theirs))
        };
        let mut links = full.findings.iter().flat_map(|it| &it.chain);
        assert!(
            links.any(|it| is_on_the_way(&it.who)),
            "a culprit off the chain {both}"
        );
    }
}
