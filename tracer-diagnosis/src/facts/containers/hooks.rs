//! A pod's containers one by one: which are due to exit, and what hooks run in them.

use std::collections::BTreeMap;

use tracer_core::model::{ContainerId, Name};
use tracer_core::node::observation::{ApiContainer, Hook, Process};

use super::Containers;

impl<'a> Containers<'a> {
    /// The first process of each container that is alive, which is the one that gets the signal.
    pub fn first_processes(&self) -> Vec<&'a Process> {
        let mut firsts: BTreeMap<Option<&ContainerId>, &Process> = BTreeMap::new();
        for worker in self.workers.iter().filter(|it| !self.is_scaffolding(it)) {
            let first = firsts.entry(worker.container()).or_insert(worker);
            if (worker.started, worker.actor.pid) < (first.started, first.actor.pid) {
                *first = worker;
            }
        }
        firsts.into_values().collect()
    }

    /// Whether Windows or hcsshim put it in the container. A HostProcess container begins with an
    /// idle `cmd.exe` ([source]).
    ///
    /// [source]: https://github.com/microsoft/hcsshim/blob/7c9ff7f4/internal/jobcontainers/jobcontainer.go
    fn is_scaffolding(&self, process: &Process) -> bool {
        let is_system = |it: &Process| self.node.os.is_system_program(&it.actor.comm);
        let others = || {
            self.workers.iter().filter(|other| {
                other.actor.pid != process.actor.pid
                    && other.container() == process.container()
                    && !is_system(other)
            })
        };
        let is_unrelated = |other: &&Process| {
            other.parent != process.actor.pid && other.started >= process.started
        };
        is_system(process)
            || (process.actor.comm.as_str().eq_ignore_ascii_case("cmd.exe")
                && others().next().is_some()
                && others().all(is_unrelated))
    }

    /// The first processes of the containers whose turn it is. A native sidecar gets its signal
    /// only after the main containers and the later sidecars have exited ([source]).
    ///
    /// [source]: https://github.com/kubernetes/kubernetes/blob/0f5507ff8c09bee336730e1bcf64aecde80cb86c/pkg/kubelet/kuberuntime/kuberuntime_termination_order.go
    pub fn due_to_exit(&self) -> Vec<&'a Process> {
        let turn = |first: &&Process| {
            let sidecar = self.spec_of(first).filter(|(_, spec)| spec.is_sidecar);
            sidecar.map_or(usize::MAX, |(position, _)| position)
        };
        let mut firsts = self.first_processes();
        let now = firsts.iter().map(turn).max();
        firsts.retain(|first| Some(turn(first)) == now);
        firsts
    }

    /// The spec of a process's container, with its position in the pod's.
    pub fn spec_of(&self, process: &Process) -> Option<(usize, &'a ApiContainer)> {
        let name = process
            .container()
            .and_then(|id| self.node.registry.container_name(id));
        let specs = &self.object?.containers;
        let mut numbered = specs.iter().enumerate();
        numbered.find(|(_, spec)| name.map_or(specs.len() == 1, |name| *name == spec.name))
    }

    fn prestop_hook(&self, first: &Process) -> Option<&'a Hook> {
        let by_api = self
            .spec_of(first)
            .and_then(|(_, spec)| spec.pre_stop.as_ref());
        let listed = self
            .listed
            .iter()
            .find(|listed| Some(&listed.container.id) == first.container());
        by_api.or(listed.and_then(|listed| listed.pre_stop.as_ref()))
    }

    pub fn has_prestop_hook(&self) -> bool {
        self.first_processes()
            .iter()
            .any(|first| self.prestop_hook(first).is_some())
    }

    /// The preStop hook of each container that has not been signalled, with its first process.
    pub fn due_prestop_hooks(&self) -> impl Iterator<Item = (&'a Process, &'a Hook)> {
        let awaited = self.history.timeline.awaited();
        let is_signalled = |it: &&Process| it.is_dying || awaited.contains_key(&it.actor.pid);
        let waiting = self
            .first_processes()
            .into_iter()
            .filter(move |first| !is_signalled(first));
        waiting.filter_map(|first| Some((first, self.prestop_hook(first)?)))
    }

    /// Whether a process runs that could be a hook's, which only its arguments can settle.
    pub fn may_run_prestop_hook(&self) -> bool {
        self.due_prestop_hooks().any(|(first, hook)| {
            matches!(hook, Hook::Exec(_)) && self.exec_processes(first).next().is_some()
        })
    }

    /// The processes that were started in a container from outside, after its first.
    pub fn exec_processes(&self, first: &'a Process) -> impl Iterator<Item = &'a Process> {
        let members = self
            .workers
            .iter()
            .copied()
            .filter(move |worker| worker.container() == first.container());
        let has_parent_inside = move |process: &Process| {
            self.node
                .process(process.parent)
                .is_some_and(|parent| parent.actor.cgroup == process.actor.cgroup)
        };
        members.filter(move |process| {
            process.actor.pid != first.actor.pid && !has_parent_inside(process)
        })
    }

    /// Whether a process runs this command. A shell replaces itself with its last command.
    pub fn runs(&self, process: &Process, command: &[Name]) -> bool {
        let joined = |words: &[Name]| Vec::from_iter(words.iter().map(Name::as_str)).join(" ");
        let arguments = self.node.inspection.arguments.get(&process.actor.pid);
        arguments
            .is_some_and(|words| !words.is_empty() && joined(command).ends_with(&joined(words)))
    }
}
