//! Processes that belong to no container keep the pod's cgroup from being removed.

use super::some_of;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::REACTION_TIME;
use crate::model::{Cause, Command, Debounce, Finding, Gate, NextStep, Op, text};
use crate::node::layout::Area;
use crate::node::observation::{LoggedError, Operation};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let mut failures = case.pod.calls.failures.values();
    let failure = failures.find(|failure| failure.place.area == Area::Cgroup);
    let error = case.errors_of(Operation::RemoveCgroup).next();
    // kubelet kills what is in the cgroup itself, once the volumes are gone.
    let has_failed = failure.is_some() || error.is_some() || case.has_waited(REACTION_TIME);
    let is_explained = earlier
        .iter()
        .any(|finding| finding.gate == Some(Gate::Cgroup));
    let stray = case.strays.iter().find(|stray| !stray.is_dying);
    let Some(stray) =
        stray.filter(|_| case.gate == Some(Gate::Cgroup) && has_failed && !is_explained)
    else {
        return Vec::new();
    };
    let summary = format!(
        "the pod's cgroup cannot be removed: it still has {}",
        text::count(case.strays.len(), "stray process")
    );
    let pids = case.strays.iter().map(|stray| stray.actor.pid);
    let next = if pids.clone().any(|pid| case.is_system_process(pid)) {
        NextStep::reads(
            "the node depends on one of them, so move it out of the cgroup; to see where it is",
            Command::new("cat").arg(format!("/proc/{}/cgroup", stray.actor.pid)),
        )
    } else {
        case.end(
            "end what is left",
            Command::new("kill -KILL"),
            &Vec::from_iter(pids),
        )
    };
    let finding = Finding::new(Cause::CgroupBusy, Gate::Cgroup, summary, next)
        .about("strays")
        .blames(case.process_culprit(stray))
        .quotes(error.map(LoggedError::quote))
        .traced(failure.map(|failure| failure.as_call(Op::Unlink, case.now())))
        .debounce(Debounce::Transient)
        .evidence([format!(
            "in no running container: {}",
            some_of(case.strays.iter().map(|stray| &stray.actor))
        )]);
    let cgroup = case
        .node
        .survey
        .cgroups
        .get(case.uid)
        .and_then(|cgroup| cgroup.paths.first());
    let path = failure
        .map(|failure| &failure.place.top)
        .or(cgroup)
        .cloned();
    vec![Finding { path, ..finding }]
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn with_stray(waited: u64) -> Scenario {
        let owner = crate::node::cgroup::CgroupOwner {
            uid: uid(),
            container: None,
            is_monitor: false,
        };
        let node = Scenario::at(Gate::Cgroup, waited).process(Pid(700), "agent");
        node.change_process(Pid(700), |it| it.actor.cgroup = Some(owner))
    }

    #[test]
    fn a_stray_process_stays_in_the_cgroup() {
        assert_snapshot!(
            with_stray(30)
                .why()
                .is_stuck(Cause::CgroupBusy)
                .blames(CulpritKind::Process, "agent")
        );
    }

    #[test]
    fn kubelet_gets_time_to_kill_it() {
        with_stray(2).why().is_waiting(Cause::Unknown);
    }
}
