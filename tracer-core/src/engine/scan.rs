//! A scan at present state: survey, plan, inspection, diagnosis.

use std::collections::BTreeSet;

use super::teardown::Ending;
use super::tracked_pod::TrackedPod;
use super::{Engine, Urgency};
use crate::diagnosis::case::{Case, Life};
use crate::diagnosis::history::PastHolder;
use crate::diagnosis::history::calls::Explanation;
use crate::diagnosis::thresholds::{
    DRAIN_SIZE, MAX_CLOSED_PODS, MAX_PAST_HOLDERS, OVERDUE, POD_MEMORY, STARVED_PRESSURE,
};
use crate::diagnosis::{Mode, rules};
use crate::model::record::Body;
use crate::model::{Cause, Finding, Gap, Gate, Moment, NodePath, Op, Phase, PodUid};
use crate::node::observation::{ClusterQuestions, Inspection, Plan, Pressure, Survey};

impl Engine {
    /// Starts a scan. What happens from here on asks for another.
    pub fn begin_scan(&mut self) {
        self.urgency = Urgency::Idle;
    }

    /// Says how far the events have caught up. A scan can run ahead of them.
    pub fn set_heard_until(&mut self, moment: Option<Moment>) {
        self.journal(|| super::Input::HeardUntil(moment));
        self.heard_until = moment;
        self.node.is_traced = moment.is_some();
    }

    pub fn set_survey(&mut self, survey: Survey) {
        self.journal(|| super::Input::Survey(Box::new(survey.clone())));
        // What a survey that failed lacks may well exist, so nothing may be concluded from it.
        if survey.gaps.iter().any(Gap::prevents_verdict) {
            (self.node.survey.clock, self.node.survey.gaps) = (survey.clock, survey.gaps);
            return;
        }
        let now = survey.clock.moment;
        self.node.set_survey(survey);
        let mut present: Vec<PodUid> = self.node.present_pods().cloned().collect();
        present.push(PodUid::of_node());
        for uid in &present {
            let survey = &self.node.survey;
            let has_directory =
                survey.directories.contains_key(uid) || survey.windows.remains.contains(uid);
            let volumes = self
                .node
                .mounts(uid)
                .filter(|mount| mount.is_own && mount.place.area.phase() == Phase::Volumes);
            let devices = volumes
                .map(|volume| volume.mount)
                .filter(|mount| mount.is_on_block_device());
            let devices: Vec<_> = devices
                .map(|mount| (mount.device, (mount.source.clone(), mount.point.clone())))
                .collect();
            let pod = self.pod(uid, now);
            pod.is_local |= has_directory || uid.is_of_node();
            pod.history.devices.extend(devices);
        }
        self.pods.retain(|uid, pod| {
            uid.is_of_node()
                || now.since(pod.last_seen) < POD_MEMORY
                || !pod.debouncer.confirmed().is_empty()
        });
        self.forget_oldest_closed();
        // A holder's pod is named too, even if it has no directory under this root.
        let (pods, survey) = (&self.pods, &self.node.survey);
        let others: BTreeSet<&PodUid> = survey
            .logs
            .iter()
            .map(|logs| &logs.uid)
            .chain(survey.containers.iter().map(|container| &container.uid))
            .chain(survey.cgroups.keys())
            .collect();
        self.node
            .registry
            .forget(|uid| pods.contains_key(uid) || others.contains(uid));
    }

    /// Keeps memory flat, however fast pods come and go.
    fn forget_oldest_closed(&mut self) {
        let present: BTreeSet<&PodUid> = self.node.present_pods().collect();
        let is_over = |uid: &PodUid, pod: &TrackedPod| {
            pod.closed.is_some() && !present.contains(uid) && pod.debouncer.confirmed().is_empty()
        };
        let over = self.pods.iter().filter(|(uid, pod)| is_over(uid, pod));
        let mut over: Vec<_> = over.map(|(uid, pod)| (pod.closed, uid.clone())).collect();
        over.sort_unstable();
        for (_, uid) in over.iter().rev().skip(MAX_CLOSED_PODS) {
            self.pods.remove(uid);
        }
    }

    /// The pods that are on the node, or were a moment ago.
    pub(super) fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        let present: BTreeSet<&PodUid> = self.node.present_pods().collect();
        let pods = self.pods.iter().filter(move |(uid, pod)| {
            // One that has gone unseen still has findings to clear.
            let is_of_note = pod.is_local || present.contains(uid) || pod.debouncer.count() > 0;
            is_of_note && !uid.is_of_node()
        });
        pods.map(|(uid, pod)| Case::new(&self.node, uid, &pod.history, self.mode))
    }

    /// What belongs to no pod that is still known. A question about one pod leaves it out.
    pub(super) fn node_case(&self) -> Option<Case<'_>> {
        let (uid, pod) = self
            .pods
            .get_key_value(&PodUid::of_node())
            .filter(|_| self.scope.pod.is_none())?;
        Some(Case::new(&self.node, uid, &pod.history, self.mode))
    }

    /// The cases that this scan goes into.
    fn scanned_cases(&self) -> impl Iterator<Item = Case<'_>> {
        let pods = self
            .cases()
            .filter(|case| self.is_in_scope(case) || self.asked.contains(case.uid));
        pods.chain(self.node_case())
    }

    pub(super) fn is_in_scope(&self, case: &Case) -> bool {
        match &self.scope.pod {
            Some(uid) if uid != case.uid => false,
            Some(_) if self.mode == Mode::Once => true,
            _ if self.scope.all_holders => true,
            _ => case.life != Life::Running,
        }
    }

    /// Whether the logs could add to this scan. Valid from the survey on.
    pub fn wants_logs(&self) -> bool {
        let has_pending_work = |case: Case| {
            case.gate.is_some()
                || (case.life != Life::Running && !case.is_finished())
                // Only the log tells a restart from an eviction whose sandbox does not stop.
                || (case.workers.is_empty() && case.has_run() && !case.is_finished())
        };
        self.mode == Mode::Once
            || !self.asked.is_empty()
            || self.cases().chain(self.node_case()).any(has_pending_work)
    }

    /// What to ask the API server before the next scan's verdict. Valid once the pods are listed.
    pub fn cluster_questions(&self) -> ClusterQuestions {
        let mut questions = ClusterQuestions::default();
        self.scanned_cases()
            .for_each(|case| case.add_questions(&mut questions));
        questions
    }

    pub fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        plan.device_files.extend(self.asked_device.clone());
        for case in self.scanned_cases() {
            case.add_to(&mut plan);
            if self.scope.all_holders {
                plan.directories
                    .extend(self.node.registry.plain_directories(case.uid));
            }
        }
        plan
    }

    /// Ends the scan that [`plan`](Self::plan) was made for.
    pub fn diagnose(&mut self, inspection: Inspection, now: Moment) {
        self.journal(|| super::Input::Inspection(Box::new(inspection.clone()), now));
        if self.node.is_unreadable() {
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

    /// A pod that is stuck even by a slow node's limits is no sign that the node is slow.
    fn judge_all(&mut self) -> Vec<Judgement> {
        let judge = |engine: &Self| {
            let cases = engine.cases().chain(engine.node_case());
            Vec::from_iter(cases.map(|case| engine.judge(&case)))
        };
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
        let is_first = !self.has_scanned;
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        // A pod that a source has only just shown to be ending may have been for long.
        let has_known_start = pod.history.gate.is_some();
        pod.history.note_gate(judgement.gate, scan, has_known_start);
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
        let timeline = &pod.history.timeline;
        let has_vanished = pod.gone_since.is_some_and(is_caught_up)
            && timeline.directory_removed.is_none()
            && timeline.progress < Some(scan)
            && timeline.start().is_none_or(|(start, _)| start < scan)
            && pod
                .history
                .calls
                .failures
                .values()
                .all(|failure| failure.open_since <= scan);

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
        let records = pod
            .debouncer
            .update(uid, findings, at, pod.history.timeline.progress, mode);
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
