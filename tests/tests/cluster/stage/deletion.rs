//! The course that most tests take: delete a pod under watch, see it stop, free it, see it finish.

use podhold_tests::{Json, Watch};
use serde_json::{Value, json};

use super::{Pod, View};

pub struct Deletion<'a> {
    pod: &'a Pod,
    /// The views that can tell what is going on.
    views: &'static [View],
    watch: Watch,
    tolerated_causes: Vec<&'static str>,
}

impl<'a> Deletion<'a> {
    /// For a cause that shows on the node: verdicts must be right with and without the API server.
    #[track_caller]
    pub fn seen_on_node(pod: &'a Pod) -> Self {
        Self::begin(pod, &View::BOTH)
    }

    /// For a cause that leaves the pod's processes alive, so that only the API server knows of
    /// the deletion.
    #[track_caller]
    pub fn seen_through_api(pod: &'a Pod) -> Self {
        Self::begin(pod, &[View::Api])
    }

    #[track_caller]
    fn begin(pod: &'a Pod, views: &'static [View]) -> Self {
        let watch = views[0].watch(&[&pod.uid]);
        pod.delete();
        Self {
            pod,
            views,
            watch,
            tolerated_causes: Vec::new(),
        }
    }

    /// Accepts a second blocking cause that is also true.
    pub fn tolerating(mut self, cause: &'static str) -> Self {
        self.tolerated_causes.push(cause);
        self
    }

    /// Checks that `watch` and a cold `why` both block on `finding` and `why` on no other cause.
    /// Returns that finding as each of them gave it.
    #[track_caller]
    pub fn is_stuck_on(&mut self, mut finding: Value) -> Vec<Value> {
        finding["blocking"] = true.into();
        finding["effect"] = "blocks".into();
        self.reports("stuck", finding)
    }

    /// [`Deletion::is_stuck_on`], for a cause that will pass by itself.
    #[track_caller]
    pub fn is_delayed_by(&mut self, mut finding: Value) -> Vec<Value> {
        finding["blocking"] = false.into();
        finding["effect"] = "delays".into();
        self.reports("tearing_down", finding)
    }

    /// Checks that the pod goes, and that `watch` says so.
    #[track_caller]
    pub fn finishes(mut self) {
        self.pod.await_gone();
        let teardown = self.watch.wait_for(self.pod.record("teardown", json!({})));
        teardown.assert_matches(json!({"complete": true}));
    }

    #[track_caller]
    fn reports(&mut self, state: &str, finding: Value) -> Vec<Value> {
        let mut found = vec![
            self.watch
                .wait_for(self.pod.record("finding", finding.clone())),
        ];
        let expected = json!({"state": state, "findings": [finding]});
        let is_true = |blocker: &&Value| {
            blocker["cause"] == finding["cause"]
                || self.tolerated_causes.contains(&blocker["cause"].text())
        };
        for view in self.views {
            let what = format!("{expected} and no other blocker");
            let verdict = view.await_verdict(self.pod, &what, |verdict| {
                let blockers = verdict["findings"].all(json!({"blocking": true}));
                verdict.matches(&expected) && blockers.iter().all(is_true)
            });
            found.extend(
                verdict["findings"]
                    .all(finding.clone())
                    .into_iter()
                    .cloned(),
            );
            // Shown when a later check fails, or with --nocapture.
            eprintln!("{}", view.why_as_text(self.pod));
        }
        let metadata = &self.pod.object()["metadata"];
        assert!(metadata["deletionTimestamp"].is_string(), "{metadata}");
        found
    }
}
