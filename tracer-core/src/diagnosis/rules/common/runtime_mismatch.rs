//! The runtime goes on reporting a container as running whose process is gone.

use super::is_explained_up_to;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::OVERDUE;
use crate::model::{Cause, Command, Debounce, Finding, Gate, NextStep};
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
    // Without a pid or a cgroup, nothing says where its process would be.
    let can_tell = |listed: &RuntimeContainer| {
        listed.pid.is_some() || case.node.survey.cgroups.contains_key(case.uid)
    };
    let should_have_process = |listed: &RuntimeContainer| {
        !listed.container.is_sandbox
            || case
                .runtime_kind()
                .is_none_or(|kind| kind.has_pause_process)
    };
    // A zombie has yet to be reaped, so the runtime cannot know of its exit.
    let exists = |listed: &RuntimeContainer| listed.pid.and_then(|pid| case.process(pid)).is_some();
    let running = case.runtime_containers(ContainerState::Running);
    let ghosts = running.filter(|listed| {
        can_tell(listed)
            && should_have_process(listed)
            && !case.has_process(listed)
            && !exists(listed)
    });
    ghosts.map(|listed| finding(case, listed)).collect()
}

fn finding(case: &Case, listed: &RuntimeContainer) -> Finding {
    let id = &listed.container.id;
    let summary = format!(
        "the runtime reports {} as running, but its process is gone",
        case.container_label(Some(id))
    );
    let (gate, remove) = if listed.container.is_sandbox {
        (Gate::Sandbox, "crictl rmp -f")
    } else {
        (Gate::Tasks, "crictl rm -f")
    };
    let next = NextStep::destroys(
        "remove its record from the runtime",
        case.on_node(Command::new(remove).arg(id.as_str())),
    );
    let evidence = match listed.pid {
        Some(pid) => format!(
            "pid {pid} does not exist, and the pod's cgroup has no process of {}",
            id.short()
        ),
        None => format!("the pod's cgroup has no process of {}", id.short()),
    };
    Finding::new(Cause::RuntimeMismatch, gate, summary, next)
        .about(id)
        .blames(case.runtime_culprit())
        .debounce(Debounce::Transient)
        .evidence([evidence])
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    #[test]
    fn a_container_without_a_process_is_listed_as_running() {
        let why = Scenario::at(Gate::Tasks, 200).why();
        assert_snapshot!(
            why.is_stuck(Cause::RuntimeMismatch)
                .blames(CulpritKind::Runtime, "containerd")
        );
    }

    #[test]
    fn the_runtime_gets_time_to_notice_an_exit() {
        Scenario::at(Gate::Tasks, 40)
            .why()
            .is_waiting(Cause::Unknown);
    }
}
