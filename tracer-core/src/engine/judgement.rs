//! The second half of a scan: judging each pod, and noting the result in its history.

use std::collections::BTreeSet;

use super::teardown::Ending;
use super::tracked_pod::TrackedPod;
use super::{Engine, Urgency};
use crate::diagnosis::Mode;
use crate::diagnosis::case::{Case, Life};
use crate::diagnosis::history::PastHolder;
use crate::diagnosis::history::calls::Explanation;
use crate::diagnosis::history::timeline::Sign;
use crate::diagnosis::rules;
use crate::diagnosis::thresholds::{DRAIN_SIZE, MAX_PAST_HOLDERS, OVERDUE, STARVED_PRESSURE};
use crate::model::record::Body;
use crate::model::{Cause, Finding, Gate, Moment, NodePath, Op, PodUid};
use crate::node::observation::{Inspection, Pressure};

impl Engine {
    /// Ends the scan that [`plan`](Self::plan) was made for.
    pub fn diagnose(&mut self, inspection: Inspection, now: Moment) {
        self.journal(|| super::Input::Inspection(Box::new(inspection.clone()), now));
        if let Some(stall) = &inspection.stall {
            self.node.set_stall(stall.clone());
        }
        if self.node.is_unreadable() {
            self.judge_stall();
            return self.reschedule(Urgency::Routine);
        }
        self.node.set_inspection(inspection);
        let scan = self.node.survey.clock.moment;
        self.review_restored(scan);
        let judgements = self.judge_all();
        for judgement in judgements {
            self.apply(judgement, now);
        }
        // The pods of other kubelets are never judged.
        for pod in self.pods.values_mut().filter(|pod| !pod.is_local) {
            pod.history
                .calls
                .failures
                .retain(|_, failure| failure.open_since > scan);
        }
        self.has_scanned = true;
    }

    /// All other findings stay as they are, since nothing says that they are over.
    fn judge_stall(&mut self) {
        let (uid, stall) = (PodUid::of_node(), self.node.survey.stall.as_ref());
        if let Some(finding) = stall.and_then(|stall| rules::stalled_disk(&self.node, stall)) {
            let earlier = self.pods[&uid].debouncer.confirmed();
            let findings = std::iter::once(finding).chain(earlier).collect();
            self.set_findings(&uid, findings, self.node.survey.clock.moment);
        }
    }

    /// A pod that is stuck even by a slow node's limits is no sign that the node is slow.
    fn judge_all(&mut self) -> Vec<Judgement> {
        let judge = |engine: &Self| {
            let cases = engine.cases().chain(engine.node_case());
            Vec::from_iter(cases.map(|case| engine.judge(&case)))
        };
        let torn_down = self.cases().filter(Case::has_had_its_time);
        self.node.torn_down = torn_down.map(|case| case.uid.clone()).collect();
        self.node.is_slow = self.is_node_slow(&BTreeSet::new());
        let mut judgements = judge(self);
        let stuck = judgements
            .iter()
            .filter(|it| it.findings.iter().any(|finding| finding.blocking));
        if self.node.is_slow && !self.is_node_slow(&stuck.map(|it| &it.uid).collect()) {
            self.node.is_slow = false;
            judgements = judge(self);
        }
        judgements
    }

    /// In a drain, pods wait for each other as long as any moves, or while the node is starved.
    fn is_node_slow(&self, stuck: &BTreeSet<&PodUid>) -> bool {
        if let Some(is_slow) = self.captured_slowness {
            return is_slow;
        }
        let is_under_way = |case: &Case| {
            case.life.is_ending() && case.gate.is_some_and(|gate| gate < Gate::Cleanup)
        };
        let queued = self
            .cases()
            .filter(|case| is_under_way(case) && !stuck.contains(case.uid));
        let queued = Vec::from_iter(queued);
        let Pressure { cpu, io } = self.node.survey.pressure;
        let is_starved = cpu.max(io) >= Some(STARVED_PRESSURE);
        let now = self.node.survey.clock.moment;
        let is_recent = |at: Option<Moment>| at.is_some_and(|at| now.since(at) < OVERDUE);
        // The last pods of a drain have waited for those that have just gone.
        let gone = self
            .pods
            .values()
            .filter(|pod| is_starved && is_recent(pod.closed));
        queued.len() + gone.count() >= DRAIN_SIZE
            && (is_starved || queued.iter().any(|case| is_recent(case.gate_since())))
    }

    fn apply(&mut self, judgement: Judgement, now: Moment) {
        let (uid, scan) = (&judgement.uid, self.node.survey.clock.moment);
        let (is_first, traced_since) = (!self.has_scanned, self.node.calls_traced_since);
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        // A pod that a source has only just shown to be ending may have been for long.
        let has_known_start = pod.history.gate.is_some();
        pod.history.note_gate(judgement.gate, scan, has_known_start);
        pod.history.note_tracing(traced_since, scan);
        pod.history
            .timeline
            .forget_survived_signals(judgement.oldest_stop_signal);
        pod.is_ending = judgement.life.is_ending() && !uid.is_of_node();
        pod.history.began_untraced |=
            is_first && judgement.is_under_way && pod.history.timeline.start().is_none();
        review_failures(pod, &judgement, scan, now);
        judgement
            .holders
            .into_iter()
            .for_each(|holder| pod.history.note_holder(holder));

        // An event that is later than the survey may be of a pod that it missed.
        pod.gone_since = judgement.is_gone.then(|| pod.gone_since.unwrap_or(scan));
        let is_caught_up = |gone| self.heard_until.is_none_or(|heard| heard >= gone);
        let has_vanished = pod.gone_since.is_some_and(is_caught_up)
            && pod.history.timeline.directory_removed.is_none()
            && !pod.history.has_events_after(scan);

        let was_untraced = traced_since.is_none_or(|since| since > pod.last_seen);
        let has_no_record = !pod.is_reported && pod.closed.is_none();
        if has_vanished && was_untraced && has_no_record && pod.mounted.volumes > 0 {
            pod.history.timeline.noticed.get_or_insert(scan);
            pod.history.timeline.sign = Sign::Certain;
        }

        self.set_findings(uid, judgement.findings, scan);
        if has_vanished && self.is_confirmed(uid) {
            self.report(uid, scan, Ending::Missed);
            self.close(uid, scan);
        }
        self.advance_teardown(uid, now);
        if judgement.life != Life::Running && !judgement.is_finished {
            self.reschedule(Urgency::Routine);
        }
    }

    fn judge(&self, case: &Case) -> Judgement {
        let mut findings = if self.is_in_scope(case) {
            rules::judge(case)
        } else {
            Vec::new()
        };
        if self.mode == Mode::Live {
            findings.retain(|finding| case.life.is_affected_by(finding));
        }
        let held = findings
            .iter()
            .filter(|finding| finding.cause == Cause::Held);
        let holders = held
            .flat_map(|finding| past_holders(case, finding))
            .collect();
        let failed_umounts = case
            .pod
            .calls
            .failures
            .keys()
            .filter(|(op, _)| *op == Op::Umount);
        let unmounted = failed_umounts.filter(|(_, point)| !case.is_mounted(point));
        Judgement {
            uid: case.uid.clone(),
            life: case.life,
            gate: case.gate,
            holders,
            oldest_stop_signal: case.oldest_stop_signal(),
            findings,
            is_finished: case.is_finished(),
            is_gone: case.phase().is_none(),
            is_under_way: case.is_under_way(),
            unmounted: unmounted.map(|(_, point)| point.clone()).collect(),
        }
    }

    pub(super) fn set_findings(&mut self, uid: &PodUid, findings: Vec<Finding>, at: Moment) {
        let mode = self.mode;
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let was_blocked = pod.debouncer.is_blocked();
        let records = pod
            .debouncer
            .update(uid, findings, at, pod.history.timeline.progress, mode);
        if was_blocked != pod.debouncer.is_blocked() {
            pod.changed = Some(at);
        }
        let urgency = if pod.debouncer.has_unconfirmed() {
            Urgency::Soon
        } else if pod.debouncer.count() == 0 {
            Urgency::Idle
        } else {
            Urgency::Routine
        };
        self.reschedule(urgency);
        for record in records {
            self.record(at, Some(uid), Body::Finding(Box::new(record)));
        }
    }
}

fn past_holders<'a>(case: &'a Case, finding: &'a Finding) -> impl Iterator<Item = PastHolder> {
    finding
        .holders
        .iter()
        .take(MAX_PAST_HOLDERS)
        .filter_map(|holder| {
            let pid = holder.pid?;
            Some(PastHolder {
                point: finding.path.clone()?,
                pid,
                comm: holder.comm.clone(),
                ancestors: case.ancestors(pid),
            })
        })
}

struct Judgement {
    uid: PodUid,
    life: Life,
    gate: Option<Gate>,
    holders: Vec<PastHolder>,
    oldest_stop_signal: Moment,
    findings: Vec<Finding>,
    is_finished: bool,
    is_gone: bool,
    is_under_way: bool,
    /// The mounts whose umount failed, and which are gone.
    unmounted: Vec<NodePath>,
}

/// Notes what explained each failure, so that it stays explained when the holder
/// lets go and kubelet has yet to retry.
fn review_failures(pod: &mut TrackedPod, judgement: &Judgement, scan: Moment, now: Moment) {
    pod.history.calls.failures.retain(|(op, path), failure| {
        if failure.open_since > scan {
            return true;
        }
        failure.is_reviewed = true;
        let explains = |finding: &&Finding| finding.explains_busy(&failure.place);
        match judgement.findings.iter().find(explains) {
            Some(finding) => {
                let has_let_go = finding.holders.iter().any(|holder| holder.released);
                let earlier = failure
                    .explanation
                    .as_ref()
                    .and_then(|earlier| earlier.lapsed);
                failure.explanation = Some(Explanation {
                    culprits: if finding.cause == Cause::Held {
                        finding.holders.clone()
                    } else {
                        Vec::new()
                    },
                    lapsed: has_let_go.then(|| earlier.unwrap_or(now)),
                });
            }
            None => {
                if let Some(explanation) = &mut failure.explanation {
                    explanation.lapsed.get_or_insert(now);
                }
            }
        }
        let is_unmounted = *op == Op::Umount && judgement.unmounted.contains(path);
        // What fails on a running pod is not its teardown's failure.
        !failure.is_resolved && !is_unmounted && judgement.life != Life::Running
    });
}
