//! CNI plugins that are running. A plugin gets its orders in its environment.

use tracer_core::model::{ContainerId, Moment, Pid, PodUid};
use tracer_core::node::layout::{ReadFailures, Subject};
use tracer_core::node::observation::CniDeletion;

use super::jobs::MEMORY_DEADLINE;
use crate::host::deadline::{BoundedWorkers, Job};
use crate::host::procfs::Task;
use crate::host::survey::Processes;

pub fn deletions(processes: &Processes, failures: &ReadFailures) -> Job<Vec<CniDeletion>> {
    static READS: BoundedWorkers = BoundedWorkers::new();
    let on_node = processes.iter().filter(|(_, process)| !process.is_in_pod);
    let candidates: Vec<(Pid, Moment)> = on_node
        .map(|(pid, process)| (*pid, process.started))
        .collect();
    let failures = failures.clone();
    READS.start(MEMORY_DEADLINE, move || {
        candidates
            .into_iter()
            .filter_map(|(pid, started)| deletion(pid, started, &failures))
            .collect()
    })
}

fn deletion(pid: Pid, started: Moment, failures: &ReadFailures) -> Option<CniDeletion> {
    let environment = match Task::process(pid).words("environ") {
        // A plugin is root's, as podhold is. Other processes' memory may be closed to it.
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return None,
        words => failures.check(
            Subject::Detail("running CNI plugins"),
            Task::process(pid),
            words,
        )?,
    };
    let variable = |prefix: &[u8]| {
        environment
            .iter()
            .find_map(|entry| entry.strip_prefix(prefix))
    };
    variable(b"CNI_COMMAND=").filter(|command| *command == b"DEL")?;
    let mut arguments = variable(b"CNI_ARGS=")
        .unwrap_or_default()
        .split(|byte| *byte == b';');
    Some(CniDeletion {
        pid,
        started,
        uid: arguments.find_map(|argument| PodUid::parse(argument.strip_prefix(b"K8S_POD_UID=")?)),
        sandbox: variable(b"CNI_CONTAINERID=").and_then(ContainerId::parse),
    })
}
