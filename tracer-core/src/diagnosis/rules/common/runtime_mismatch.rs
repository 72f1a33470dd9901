//! The runtime reports a running container whose process is gone.

use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Debounce, Finding, NextStep, Phase};
use crate::node::observation::{ContainerState, RuntimeContainer};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    // A busy rootfs and a stopped shim both keep the runtime from noting an exit.
    let explains = |finding: &Finding| {
        finding.phase == Phase::Rootfs || finding.cause == Cause::RuntimeUnresponsive
    };
    let has_busy_rootfs = case
        .pod
        .calls
        .failures
        .values()
        .any(|failure| failure.place.area.phase() == Phase::Rootfs);
    if earlier.iter().any(explains) || has_busy_rootfs {
        return Vec::new();
    }
    // Without a pid or a cgroup, nothing says where its process would be.
    let can_tell = |listed: &RuntimeContainer| {
        listed.pid.is_some() || case.node.survey.cgroups.contains_key(case.uid)
    };
    let running = case.runtime_containers(ContainerState::Running);
    let ghosts = running.filter(|listed| can_tell(listed) && !case.has_process(listed));
    ghosts.map(|listed| finding(case, listed)).collect()
}

fn finding(case: &Case, listed: &RuntimeContainer) -> Finding {
    let id = &listed.container.id;
    let summary = format!(
        "the runtime reports {} as running, but its process is gone",
        case.container_label(Some(id))
    );
    let remove = Command::new(if listed.container.is_sandbox {
        "crictl rmp -f"
    } else {
        "crictl rm -f"
    });
    let fix = NextStep::new(
        "remove its record; if that hangs, restart the runtime, which then checks every container",
        case.on_node(remove.arg(id.as_str())),
    );
    let evidence = match listed.pid {
        Some(pid) => format!(
            "pid {pid} does not exist, and the pod's cgroup has no process of {}",
            id.short()
        ),
        None => format!("the pod's cgroup has no process of {}", id.short()),
    };
    let phase = if listed.container.is_sandbox {
        Phase::Sandbox
    } else {
        Phase::Containers
    };
    Finding::new(Cause::RuntimeMismatch, phase, summary, fix)
        .about(id)
        .debounce(Debounce::Transient)
        .evidence([evidence])
}
