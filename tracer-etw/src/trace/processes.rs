//! Who each pid is. A file event has nothing but the number.

use std::collections::HashMap;
use std::time::Duration;

use tracer_core::model::{Moment, Name, Pid};
use tracer_core::node::cgroup::CgroupOwner;
use tracer_core::node::observation::{Actor, Observation, Signal, UNNAMED};

use crate::event::ProcessEvent;

const SANDBOX_PROGRAM: &str = "pause.exe";
/// A process closes its handles after its exit has been logged, and events arrive late.
const AFTERLIFE: Duration = Duration::from_secs(30);

struct Known {
    actor: Actor,
    ended: Option<Moment>,
}

pub struct Processes {
    known: HashMap<Pid, Known>,
    observer: Name,
}

impl Processes {
    pub(super) fn new(observer: Name) -> Self {
        let known = HashMap::new();
        Self { known, observer }
    }

    pub fn actor(&self, pid: Pid) -> Actor {
        match self.known.get(&pid) {
            Some(known) => known.actor.clone(),
            None => Actor {
                pid,
                comm: Name::new(if pid == Pid::SYSTEM {
                    "System"
                } else {
                    UNNAMED
                }),
                cgroup: None,
            },
        }
    }

    /// `None` for podhold itself.
    pub(super) fn caller(&self, pid: Pid) -> Option<Actor> {
        let is_observer = |actor: &Actor| {
            actor
                .comm
                .as_str()
                .eq_ignore_ascii_case(self.observer.as_str())
        };
        Some(self.actor(pid)).filter(|actor| !is_observer(actor))
    }

    /// Names a process whose start was not traced.
    pub fn introduce(&mut self, pid: Pid, comm: &Name) {
        if !comm.as_str().is_empty() && !self.known.contains_key(&pid) {
            self.insert(pid, comm, None);
        }
    }

    /// Takes the processes that a scan found at `now`.
    pub fn update<'a>(&mut self, running: impl Iterator<Item = &'a Actor>, now: Moment) {
        for known in self.known.values_mut() {
            known.ended.get_or_insert(now);
        }
        for actor in running {
            // A container's last processes outlive its job's name.
            let earlier = self
                .known
                .get(&actor.pid)
                .filter(|known| known.actor.comm == actor.comm && known.ended == Some(now));
            let owner = actor
                .cgroup
                .clone()
                .or_else(|| earlier?.actor.cgroup.clone());
            self.insert(actor.pid, &actor.comm, owner);
        }
        self.expire(now);
    }

    pub fn set_owner(&mut self, pid: Pid, owner: &CgroupOwner) {
        if let Some(known) = self.known.get_mut(&pid) {
            known.actor.cgroup = Some(owner.clone());
        }
    }

    pub fn expire(&mut self, now: Moment) {
        let is_recent = |ended| now.since(ended) < AFTERLIFE;
        self.known
            .retain(|_, known| known.ended.is_none_or(is_recent));
    }

    fn insert(&mut self, pid: Pid, comm: &Name, cgroup: Option<CgroupOwner>) {
        let actor = Actor {
            pid,
            comm: comm.clone(),
            cgroup,
        };
        self.known.insert(pid, Known { actor, ended: None });
    }

    pub(super) fn observe(&mut self, at: Moment, event: &ProcessEvent, out: &mut Vec<Observation>) {
        match event {
            ProcessEvent::Started { pid, parent, name } => {
                // No process can leave a container's job, so its children are in it too.
                let inherited = self.actor(*parent).cgroup;
                // A scan may have been quicker than the event.
                let scanned = self
                    .known
                    .get(pid)
                    .filter(|known| known.ended.is_none() && known.actor.comm == *name);
                let owner = inherited.or_else(|| scanned?.actor.cgroup.clone());
                self.insert(*pid, name, owner);
            }
            ProcessEvent::Listed { pid, name } => self.introduce(*pid, name),
            ProcessEvent::Stopped { pid, name } => {
                self.introduce(*pid, name);
                if let Some(known) = self.known.get_mut(pid) {
                    known.ended = Some(at);
                }
                let process = self.actor(*pid);
                if process.cgroup.is_none() {
                    return;
                }
                // Windows has no signals: the first sign that a sandbox stops is this exit.
                if process.comm.as_str().eq_ignore_ascii_case(SANDBOX_PROGRAM) {
                    out.push(Observation::Signalled(Signal {
                        is_term: true,
                        is_to_child: false,
                        at,
                        target: process.clone(),
                        target_started: at,
                        is_kill: true,
                    }));
                }
                out.push(Observation::Exited { at, process });
            }
        }
    }
}
