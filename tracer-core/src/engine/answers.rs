//! What `why` and `holders` ask of the engine after a scan.

use super::Engine;
use crate::diagnosis::case::Case;
use crate::diagnosis::rules;
use crate::model::record::SCHEMA;
use crate::model::{
    Basis, Candidate, Finding, Holder, Holdings, Nanoseconds, NodePath, PodUid, Report,
    SelectError, State, Status, Verdict, select,
};
use crate::node::layout::Place;

impl Engine {
    pub fn select(&self, selector: &str) -> Result<PodUid, SelectError> {
        self.select_among(selector, self.cases())
    }

    pub(super) fn select_among<'a>(
        &self,
        selector: &str,
        cases: impl Iterator<Item = Case<'a>>,
    ) -> Result<PodUid, SelectError> {
        let candidates = cases.map(|case| Candidate {
            pod: case.name(),
            mirror_uid: self
                .node
                .api
                .pod(case.uid)
                .and_then(|object| object.mirror_uid.clone()),
        });
        select(selector, &candidates.collect::<Vec<_>>())
    }

    /// What a path is to the pods on this node. A block device stands for its mounts.
    pub fn places(&self, path: &NodePath) -> Vec<Place> {
        let paths = self.paths_behind(path);
        let places = paths
            .iter()
            .flat_map(|path| self.node.registry.places(path));
        places
            .filter(|place| self.pods.contains_key(&place.uid))
            .collect()
    }

    /// The path itself, and if it is a block device, where that is mounted.
    fn paths_behind(&self, path: &NodePath) -> Vec<NodePath> {
        let mounts = self.node.survey.mounts.iter();
        let of_device = mounts
            .filter(|mount| mount.is_on_block_device() && mount.source.as_ref() == path.as_bytes());
        of_device
            .map(|mount| mount.point.clone())
            .chain([path.clone()])
            .collect()
    }

    /// Has the scans that follow find who has a block device open.
    pub fn ask_about_device(&mut self, device: NodePath) {
        self.asked_device = Some(device);
    }

    /// Whether a finding needs another scan before it is confirmed.
    pub fn is_unsettled(&self) -> bool {
        self.pods
            .values()
            .any(|pod| pod.debouncer.has_unconfirmed())
    }

    /// Whether files may be being removed, which only tracing can show.
    pub fn may_be_removing(&self) -> bool {
        let has_entries = |path| {
            self.node
                .inspection
                .listings
                .get(path)
                .is_some_and(|names| !names.is_empty())
        };
        self.cases().any(|case| {
            case.life.is_ending()
                && case.is_idle()
                && case.unmounted_volumes().any(|(left, _)| {
                    left.volume.kind.is_deleted_as_tree() && has_entries(&left.path)
                })
        })
    }

    /// Whether tracing has brought what it can: each pod in the answer has either
    /// gone or been seen to fail.
    pub fn has_seen_retries(&self) -> bool {
        let is_observed = |finding: &Finding| finding.blocking && finding.basis == Basis::Observed;
        let mut pods = self
            .cases()
            .filter(|case| {
                self.is_in_scope(case)
                    && (self.pods[case.uid].is_ending || self.scope.pod.is_some())
            })
            .peekable();
        let has_begun = pods.peek().is_some();
        has_begun
            && pods.all(|case| {
                let findings = self.pods[case.uid].debouncer.confirmed();
                case.state(&findings) == State::Done || findings.iter().any(is_observed)
            })
    }

    /// A pod whose findings are all unconfirmed is still said to be waiting.
    pub(super) fn or_in_doubt(&self, case: &Case, confirmed: Vec<Finding>) -> Vec<Finding> {
        if confirmed.is_empty() && self.pods[case.uid].debouncer.has_unconfirmed() {
            return rules::judge_without_findings(case);
        }
        confirmed
    }

    pub(super) fn status(&self, case: &Case, findings: &[Finding]) -> Status {
        let state = case.state(findings);
        let is_under_way = !matches!(state, State::Running | State::Done);
        let start = case.pod.timeline.start().map(|(start, _)| start);
        // Of a teardown that began unseen, only the API server knows the start.
        let start = start.filter(|_| {
            is_under_way && (!case.pod.began_untraced || case.pod.timeline.requested().is_some())
        });
        Status {
            pod: case.name(),
            state,
            phase: case.phase().filter(|_| state != State::Running),
            gate: case.gate_status(findings).filter(|_| is_under_way),
            reason: case.life.reason(),
            never_started: case.never_started(),
            ignores_sigterm: state == State::Running
                && case.terms().shows_handlers
                && case
                    .first_processes()
                    .iter()
                    .any(|first| !first.handles_sigterm),
            started_at: start.map(|start| self.clock.wall_time(start)),
            elapsed: start.map(|start| Nanoseconds(case.now().since(start))),
            gaps: self.gaps(),
        }
    }

    pub(super) fn report_of<Pod>(&self, pods: Vec<Pod>) -> Report<Pod> {
        Report {
            schema: SCHEMA,
            lost_events: self.lost_events,
            pods_on_node: self.node.survey.directories.len(),
            gaps: self.gaps(),
            notes: self.notes.clone(),
            pods,
            node_findings: Vec::new(),
            node_holders: Vec::new(),
        }
    }

    /// The verdict on the pod in scope, or on each that is being torn down or leaks.
    pub fn verdicts(&self) -> Report<Verdict> {
        let verdicts = self
            .cases()
            .filter(|case| self.is_in_scope(case))
            .map(|case| {
                let findings = self.or_in_doubt(&case, self.pods[case.uid].debouncer.confirmed());
                Verdict {
                    status: self.status(&case, &findings),
                    findings,
                }
            });
        let is_of_note = |verdict: &Verdict| match verdict.status.state {
            _ if self.scope.pod.is_some() => true,
            State::Running => false,
            State::Done => !verdict.findings.is_empty(),
            _ => true,
        };
        let mut verdicts: Vec<Verdict> = verdicts.filter(is_of_note).collect();
        verdicts
            .sort_by_cached_key(|verdict| (verdict.status.state, verdict.status.pod.to_string()));
        let node_findings = self
            .node_case()
            .map(|case| self.pods[case.uid].debouncer.confirmed());
        Report {
            node_findings: node_findings.unwrap_or_default(),
            ..self.report_of(verdicts)
        }
    }

    /// The holders of each pod in scope, or only those of `path`.
    pub fn holdings(&self, path: Option<&NodePath>) -> Report<Holdings> {
        let owners = path.map(|path| self.places(path));
        let is_wanted = |case: &Case| match (&owners, path) {
            (Some(owners), Some(path)) => {
                owners.iter().any(|place| place.uid == *case.uid)
                    || self.node.registry.roots.pod(case.uid).is_within(path)
            }
            _ => self.is_in_scope(case),
        };
        let paths = path.map(|path| self.paths_behind(path));
        let holders_of = |case: &Case| {
            let is_within = |holder: &Holder| {
                paths
                    .as_ref()
                    .is_none_or(|paths| paths.iter().any(|path| holder.path.is_within(path)))
            };
            let mut holders = case.all_holders();
            holders.retain(is_within);
            holders
        };
        let holdings = self.cases().filter(is_wanted).map(|case| {
            let holders = holders_of(&case);
            Holdings {
                status: self.status(&case, &self.pods[case.uid].debouncer.confirmed()),
                holders,
            }
        });
        let mut holdings: Vec<Holdings> = holdings.collect();
        holdings.sort_by_cached_key(|holdings| {
            (holdings.status.state, holdings.status.pod.to_string())
        });
        let node_holders = self.node_case().map(|case| {
            let mut holders = holders_of(&case);
            // A device that is mounted nowhere is no pod's.
            if owners.as_ref().is_some_and(Vec::is_empty) {
                holders.extend(case.device_users(|user| Some(&user.path) == path));
            }
            holders
        });
        Report {
            node_holders: node_holders.unwrap_or_default(),
            ..self.report_of(holdings)
        }
    }
}
