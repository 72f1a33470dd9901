//! A scan at present state: survey, plan, inspection, diagnosis.

use std::collections::BTreeSet;
use std::time::Duration;

use super::teardown::Ending;
use super::tracked_pod::TrackedPod;
use super::{Engine, Urgency};
use crate::diagnosis::case::{Case, Life};
use crate::diagnosis::history::calls::Explanation;
use crate::diagnosis::{Mode, rules};
use crate::model::record::Body;
use crate::model::{Cause, Finding, NodePath, Op, PodUid};
use crate::model::{Moment, Phase};
use crate::node::observation::{ClusterQuestions, Inspection, Kubelet, Plan, Survey};

/// How long a pod is remembered once it is gone. Its logs go about a minute later.
const MEMORY: Duration = Duration::from_secs(180);
/// How many pods that have gone are remembered at most.
const MAX_CLOSED: usize = 256;

impl Engine {
    /// Starts a scan. What happens from here on asks for another.
    pub fn begin_scan(&mut self) {
        self.urgency = Urgency::Idle;
    }

    /// Says how far the events have caught up. A scan can run ahead of them.
    pub fn set_heard_until(&mut self, moment: Option<Moment>) {
        self.journal(|| super::Input::HeardUntil(moment));
        self.heard_until = moment;
    }

    pub fn set_survey(&mut self, survey: Survey) {
        self.journal(|| super::Input::Survey(Box::new(survey.clone())));
        let now = survey.clock.moment;
        self.node.set_survey(survey);
        let present: Vec<PodUid> = self.node.present_pods().cloned().collect();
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
            pod.is_local |= has_directory;
            pod.history.devices.extend(devices);
        }
        self.pods.retain(|_, pod| {
            now.since(pod.last_seen) < MEMORY || !pod.debouncer.confirmed().is_empty()
        });
        self.forget_oldest_closed();
        // A holder's pod is named too, even if it has no directory under this root.
        let (pods, survey) = (&self.pods, &self.node.survey);
        let others: BTreeSet<&PodUid> = (survey.logs.iter().map(|logs| &logs.uid))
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
        for (_, uid) in over.iter().rev().skip(MAX_CLOSED) {
            self.pods.remove(uid);
        }
    }

    /// The pods that are on the node, or were a moment ago.
    pub(super) fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        let present: BTreeSet<&PodUid> = self.node.present_pods().collect();
        let pods = self
            .pods
            .iter()
            .filter(move |(uid, pod)| pod.is_local || present.contains(uid));
        pods.map(|(uid, pod)| Case::new(&self.node, uid, &pod.history, self.mode))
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
        self.mode == Mode::Once
            || self
                .cases()
                .any(|case| case.life != Life::Running && !case.is_finished())
    }

    /// What to ask the API server before the next scan's verdict. Valid once the pods are listed.
    pub fn cluster_questions(&self) -> ClusterQuestions {
        ClusterQuestions::default()
    }

    pub fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        let is_wanted = |case: &Case| self.is_in_scope(case) || self.asked.contains(case.uid);
        for case in self.cases().filter(is_wanted) {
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
        self.node.set_inspection(inspection);
        let scan = self.node.survey.clock.moment;
        self.review_restored(scan);
        let judgements: Vec<Judgement> = self.cases().map(|case| self.judge(&case)).collect();
        for judgement in judgements {
            let uid = &judgement.uid;
            let is_first = !self.has_scanned;
            let Some(pod) = self.pods.get_mut(uid) else {
                continue;
            };
            pod.is_ending = judgement.life.is_ending();
            pod.history.began_untraced |=
                is_first && judgement.is_under_way && pod.history.timeline.start().is_none();
            review_failures(pod, &judgement, scan, now);
            // An event that is later than the survey may be of a pod that it missed.
            pod.gone_since = judgement.is_gone.then(|| pod.gone_since.unwrap_or(scan));
            let is_caught_up = |gone| self.heard_until.is_none_or(|heard| heard >= gone);
            let has_vanished = pod.gone_since.is_some_and(is_caught_up)
                && pod.history.timeline.directory_removed.is_none()
                && pod.history.timeline.progress < Some(scan);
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
        // The pods of other kubelets are never judged.
        for pod in self.pods.values_mut().filter(|pod| !pod.is_local) {
            pod.history
                .calls
                .failures
                .retain(|_, failure| failure.open_since > scan);
        }
        self.has_scanned = true;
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
            findings,
            is_finished: case.is_finished(),
            is_gone: case.phase().is_none(),
            // A scratch tree has no cgroups or kubelet, and its pods no process to begin with.
            is_under_way: case.life.is_ending()
                && (self.node.survey.cgroups.contains_key(case.uid)
                    || (case.is_windows() && self.node.survey.kubelet != Kubelet::Unknown)),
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
        let urgency = match pod.debouncer.has_unconfirmed() {
            true => Urgency::Soon,
            false if pod.debouncer.confirmed().is_empty() => Urgency::Idle,
            false => Urgency::Routine,
        };
        self.reschedule(urgency);
        for record in records {
            self.record(at, Some(uid), Body::Finding(Box::new(record)));
        }
    }
}

struct Judgement {
    uid: PodUid,
    life: Life,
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
        let explains = |finding: &&Finding| finding.explains_busy(path, &failure.place);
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
