//! Processes that belong to no container keep the pod's cgroup from being removed.

use super::some_of;
use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Debounce, Finding, NextStep, Op, Phase, text};
use crate::node::layout::Area;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    // kubelet kills what is in the cgroup, but only once the volumes are gone.
    if case.strays.is_empty() || case.has_volumes() {
        return Vec::new();
    }
    let summary = format!(
        "the pod's cgroup cannot be removed: it still has {}",
        text::count(case.strays.len(), "stray process")
    );
    let pids = case.strays.iter().map(|stray| stray.actor.pid.to_string());
    let fix = NextStep::new("end what is left", Command::new("kill -KILL").args(pids));
    let failure = case
        .pod
        .calls
        .failures
        .values()
        .find(|failure| failure.place.area == Area::Cgroup);
    let mut finding = Finding::new(Cause::CgroupBusy, Phase::Cgroup, summary, fix)
        .about("strays")
        .traced(failure.map(|failure| failure.as_call(Op::Unlink, case.now())))
        .debounce(Debounce::Transient)
        .evidence([format!(
            "in no running container: {}",
            some_of(case.strays.iter().map(|stray| &stray.actor))
        )]);
    let cgroup = case.node.survey.cgroups.get(case.uid);
    finding.path = failure
        .map(|failure| &failure.place.top)
        .or(cgroup.and_then(|cgroup| cgroup.paths.first()))
        .cloned();
    vec![finding]
}
