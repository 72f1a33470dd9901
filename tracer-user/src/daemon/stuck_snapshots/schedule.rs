//! When a stuck pod's snapshot is taken.
//!
//! The first is taken at once. A later one replaces it only if its cause has stood twice as long.
//! So a pod costs few snapshots however long it is stuck, and the one that stays shows what kept
//! it, and not the moment in which the culprit had just let go.

use std::collections::BTreeMap;
use std::time::Duration;

use tracer_core::model::{Cause, Finding, Moment, Name, PodUid};

/// By then kubelet has retried, and has logged its error.
const SECOND_AFTER: Duration = Duration::from_secs(5);
/// A pod that has not been stuck for so long is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

/// Each cause with its culprit, and whether all of its holders have let go.
type Blockers = Vec<(Cause, Option<Name>, bool)>;

struct Pod {
    /// Empty while it is not stuck.
    blockers: Blockers,
    since: Moment,
    /// For how long its blockers must have stood before the next snapshot.
    due_after: Duration,
}

#[derive(Default)]
pub struct Schedule(BTreeMap<PodUid, Pod>);

impl Schedule {
    /// Takes all that are stuck now, and gives those that are due.
    pub fn update<'a>(
        &mut self,
        stuck: impl Iterator<Item = (&'a PodUid, Vec<Finding>)>,
        now: Moment,
    ) -> Vec<PodUid> {
        let mut stuck = BTreeMap::from_iter(stuck.map(|(uid, it)| (uid, blockers(&it))));
        for uid in stuck.keys() {
            self.0.entry((*uid).clone()).or_insert(Pod {
                blockers: Vec::new(),
                since: now,
                due_after: Duration::ZERO,
            });
        }
        let mut due = Vec::new();
        self.0.retain(|uid, pod| {
            let blockers = stuck.remove(uid).unwrap_or_default();
            if blockers != pod.blockers {
                (pod.blockers, pod.since) = (blockers, now);
            }
            let stood = now.since(pod.since);
            let has_let_go = pod.blockers.iter().all(|(.., has_let_go)| *has_let_go);
            let is_first = !pod.blockers.is_empty() && pod.due_after.is_zero();
            if is_first || (!has_let_go && stood >= pod.due_after) {
                due.push(uid.clone());
            }
            !pod.blockers.is_empty() || stood < MEMORY
        });
        due
    }

    pub fn note_taken(&mut self, pods: &[PodUid], now: Moment) {
        for (_, pod) in self.0.iter_mut().filter(|(uid, _)| pods.contains(uid)) {
            pod.due_after = (now.since(pod.since) * 2).max(SECOND_AFTER);
        }
    }
}

fn blockers(findings: &[Finding]) -> Blockers {
    let blocker = |finding: &Finding| {
        let culprit = finding.culprit.as_ref().map(|it| it.name.clone());
        let holders = &finding.holders;
        let has_let_go = !holders.is_empty() && holders.iter().all(|it| it.released);
        (finding.cause, culprit, has_let_go)
    };
    findings.iter().map(blocker).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_cause_that_stood_longest_has_the_last_snapshot() {
        let (uid, mut schedule) = (PodUid::parse("9f00").unwrap(), Schedule::default());
        let mut taken = Vec::new();
        for second in 0..200 {
            let finding = match second {
                0..30 => json!({"cause": "held", "holders": [{"pid": 812}]}),
                30..100 => json!({"cause": "held", "holders": [{"pid": 812, "released": true}]}),
                100..110 => json!({"cause": "csi_error"}),
                _ => json!({"cause": "finalizer"}),
            };
            let stuck = [(&uid, vec![serde_json::from_value(finding).unwrap()])];
            let now = Moment(0) + Duration::from_secs(second);
            let due = schedule.update(stuck.into_iter(), now);
            schedule.note_taken(&due, now);
            taken.extend(due.iter().map(|_| second));
        }
        assert_eq!(taken, [0, 5, 10, 20, 150, 190]);
    }
}
