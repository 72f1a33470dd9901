//! The threads of a pod's processes, and what keeps them from running.

use std::collections::BTreeMap;

use tracer_core::model::{Name, Pid};
use tracer_core::node::observation::{Freeze, Plan, RunState, Thread};

use super::jobs::MEMORY_DEADLINE;
use crate::host::deadline::{BoundedWorkers, Job};
use crate::host::fs::NodeFs;
use crate::host::procfs::Task;
use crate::host::survey::cgroup_subtree;

pub fn read(plan: &Plan) -> Vec<Thread> {
    let threads = plan.processes.iter().flat_map(|pid| {
        Task::process(*pid)
            .threads()
            .map(move |(id, task)| (*pid, id, task))
    });
    let threads = threads.filter_map(|(pid, id, task)| {
        let stat = task.stat()?;
        let is_notable = id == pid || stat.is_dying() || stat.state == RunState::Uninterruptible;
        is_notable.then(|| Thread {
            device: None,
            waits_for: None,
            pid,
            id,
            state: stat.state,
            is_dying: stat.is_dying(),
            waits_in: task.waits_in(),
        })
    });
    threads.collect()
}

pub fn arguments(plan: &Plan) -> Job<BTreeMap<Pid, Vec<Name>>> {
    static READS: BoundedWorkers = BoundedWorkers::new();
    let pids = plan.processes.clone();
    READS.start(MEMORY_DEADLINE, move || {
        let words = |pid| {
            Task::process(pid)
                .words("cmdline")
                .iter()
                .map(Name::new)
                .collect()
        };
        pids.into_iter().map(|pid| (pid, words(pid))).collect()
    })
}

/// The cgroups that are frozen in their own right, and not through a parent.
pub fn freezes(fs: &NodeFs, plan: &Plan) -> Vec<Freeze> {
    const KINDS: [(&str, &str, bool); 2] = [
        ("freezer.self_freezing", "freezer.state", true),
        ("cgroup.freeze", "cgroup.freeze", false),
    ];
    let mut freezes = Vec::new();
    for (flag, control, is_v1) in KINDS {
        let tops = plan.cgroups.iter().filter(|top| fs.exists(&top.join(flag)));
        let frozen = tops
            .flat_map(|top| cgroup_subtree(fs, top))
            .filter(|cgroup| {
                fs.read(&cgroup.join(flag))
                    .is_some_and(|text| text.starts_with(b"1"))
            });
        freezes.extend(frozen.map(|cgroup| Freeze {
            control: cgroup.join(control),
            is_v1,
        }));
    }
    freezes
}
