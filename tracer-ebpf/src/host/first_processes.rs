//! Each container's first process, which is the one that the runtime signals to stop it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use tracer_core::model::{ContainerId, Moment, Pid};
use tracer_core::node::observation::{Actor, Process};

use super::clock::moment_of_ticks;
use super::procfs::Task;

/// As of the last survey.
#[derive(Default)]
pub struct FirstProcesses(Mutex<HashMap<ContainerId, (Moment, Pid)>>);

fn container_of(actor: &Actor) -> Option<&ContainerId> {
    let owner = actor.cgroup.as_ref().filter(|owner| !owner.is_monitor)?;
    owner.container.as_ref()
}

impl FirstProcesses {
    /// It is the oldest of those whose parent is outside the container.
    pub fn update(&self, processes: &BTreeMap<Pid, Process>) {
        let mut firsts = HashMap::new();
        for (pid, process) in processes {
            let parents = processes
                .get(&process.parent)
                .and_then(|it| container_of(&it.actor));
            if let Some(id) = container_of(&process.actor).filter(|id| parents != Some(id)) {
                let first = firsts.entry(id.clone()).or_insert((process.started, *pid));
                *first = (process.started, *pid).min(*first);
            }
        }
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = firsts;
    }

    /// Whether an older process of its container still runs, as it does for an `exec` probe.
    pub fn is_known_to_be_later(&self, process: &Actor) -> bool {
        let firsts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((started, first)) = container_of(process).and_then(|id| firsts.get(id)) else {
            return false;
        };
        let is_running = || {
            let stat = Task::process(*first).stat();
            stat.is_some_and(|stat| moment_of_ticks(stat.start_ticks) == *started)
        };
        process.pid != Pid::HIDDEN && process.pid != *first && is_running()
    }
}
