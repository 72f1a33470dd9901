//! The runtime goes on reporting a container as running whose process is gone.

use super::is_explained_up_to;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::OVERDUE;
use crate::model::{Cause, Debounce, Finding, Gate, NextStep, Pid};
use crate::node::layout::Area;
use crate::node::observation::{ContainerState, RuntimeContainer};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    // A runtime notes an exit only once it has removed the task, which can wait for the disk.
    let has_busy_rootfs = case
        .pod
        .calls
        .failures
        .values()
        .any(|failure| matches!(failure.place.area, Area::Rootfs(_)));
    if !case.life.is_ending()
        || !case.has_waited(OVERDUE)
        || has_busy_rootfs
        || is_explained_up_to(Gate::Sandbox, earlier)
    {
        return Vec::new();
    }
    // Only the pid says where its process would be, since a sandboxed container's cgroup is empty.
    // A zombie has yet to be reaped, so the runtime cannot know of its exit.
    let running = case
        .runtime_containers(ContainerState::Running)
        .filter(|listed| !case.has_process(listed));
    let ghosts = running.filter_map(|listed| Some((listed, listed.pid?)));
    let ghosts =
        ghosts.filter(|(_, pid)| case.process(*pid).is_none() && case.node.runtime_kind.is_some());
    ghosts
        .map(|(listed, pid)| finding(case, listed, pid))
        .collect()
}

fn finding(case: &Case, listed: &RuntimeContainer, pid: Pid) -> Finding {
    let id = &listed.container.id;
    let summary = format!(
        "the runtime reports {} as running, but its process is gone",
        case.container_label(Some(id))
    );
    let (gate, remove) = if listed.container.is_sandbox {
        (Gate::Sandbox, "rmp -f")
    } else {
        (Gate::Tasks, "rm -f")
    };
    let next = match case.crictl() {
        Some(crictl) => NextStep::destroys(
            "remove its record from the runtime",
            crictl.words(remove).arg(id.as_str()),
        ),
        None => NextStep::reads("read the runtime's log", case.runtime_log()),
    };
    let evidence = format!(
        "pid {pid} does not exist, and the pod's cgroup has no process of {}",
        id.short()
    );
    Finding::new(Cause::RuntimeMismatch, gate, summary, next)
        .about(id)
        .blames(case.runtime_culprit())
        .debounce(Debounce::Transient)
        .evidence([evidence])
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn without_process(waited: u64) -> Scenario {
        Scenario::at(Gate::Tasks, waited).with(|it| it.listed()[1].pid = Some(WORKER))
    }

    #[test]
    fn a_container_without_a_process_is_listed_as_running() {
        let why = without_process(200).why();
        assert_snapshot!(
            why.is_stuck(Cause::RuntimeMismatch)
                .blames(CulpritKind::Runtime, "containerd")
        );
    }

    #[test]
    fn a_pid_inside_a_hyper_v_machine_is_no_dead_process() {
        let mut node = Scenario::windows_at(Gate::Tasks, 200);
        node.listed()[1].pid = Some(WORKER);
        let processes = &mut node.survey.processes;
        processes.retain(|_, process| process.actor.cgroup.is_none());
        node.why().is_stuck(Cause::Unknown);
    }

    #[test]
    fn the_runtime_gets_time_to_notice_an_exit() {
        without_process(40).why().is_waiting(Cause::Unknown);
    }

    #[test]
    fn a_status_that_came_too_late_is_no_dead_process() {
        Scenario::at(Gate::Tasks, 200)
            .why()
            .is_stuck(Cause::Unknown);
    }
}
