//! What the runtime lists of a pod, read in the light of how that runtime works.

use super::{Case, container_of};
use crate::model::ContainerId;
use crate::node::layout::Area;
use crate::node::mount::Mount;
use crate::node::observation::{ContainerState, Process, RuntimeContainer};
use crate::node::runtimes::RootfsUmount;

impl<'a> Case<'a> {
    pub fn runtime_containers(
        &self,
        state: ContainerState,
    ) -> impl Iterator<Item = &'a RuntimeContainer> {
        self.containers
            .iter()
            .copied()
            .filter(move |listed| listed.state == state)
    }

    /// Whether a container that the runtime lists has a process, or needs none.
    pub fn has_process(&self, listed: &RuntimeContainer) -> bool {
        let needs_none = listed.container.is_sandbox
            && self
                .node
                .runtime_kind
                .is_some_and(|kind| !kind.has_pause_process);
        needs_none
            || self.has_own_process(listed)
            || self.live_process(listed).is_some()
            || self.has_hidden_processes()
            || self.may_be_in_vm()
    }

    /// Under Hyper-V isolation no process of the pod is on the node, not even the sandbox's.
    fn may_be_in_vm(&self) -> bool {
        !self.terms().has_node_pids && self.workers.is_empty() && self.sandbox.is_empty()
    }

    fn has_own_process(&self, listed: &RuntimeContainer) -> bool {
        let is_its = |process: &&Process| container_of(process) == Some(&listed.container.id);
        self.workers.iter().chain(&self.sandbox).any(is_its)
    }

    fn live_process(&self, listed: &RuntimeContainer) -> Option<&'a Process> {
        self.process(listed.pid?)
            .filter(|process| process.is_alive() && !self.may_be_in_vm())
    }

    /// The containers that run inside another process, as under gVisor and Kata. Their cgroups are
    /// empty, and the runtime gives the sandbox's pid for them.
    pub fn sandboxed_containers(&self) -> impl Iterator<Item = &'a RuntimeContainer> {
        self.runtime_containers(ContainerState::Running)
            .filter(|listed| {
                !listed.container.is_sandbox
                    && !self.has_own_process(listed)
                    && self.live_process(listed).is_some()
            })
    }

    fn has_lazy_rootfs(&self) -> bool {
        self.node
            .runtime_kind
            .is_some_and(|kind| kind.rootfs_umount == RootfsUmount::Lazy)
    }

    /// Whether a holder can keep an area from being unmounted.
    pub fn can_be_busy(&self, area: &Area) -> bool {
        area.can_be_busy() && !(matches!(area, Area::Rootfs(_)) && self.has_lazy_rootfs())
    }

    /// Whether the runtime itself takes off the mounts under a rootfs.
    pub fn unmounts_rootfs_recursively(&self) -> bool {
        let release = self
            .node
            .runtime_version
            .as_ref()
            .and_then(|said| said.release());
        self.node
            .runtime_kind
            .is_some_and(|kind| match kind.rootfs_umount {
                RootfsUmount::Strict { recursive_since } => release >= Some(recursive_since),
                RootfsUmount::Lazy => true,
            })
    }

    /// The rootfs mounts that go as its containers exit, the sandbox's apart.
    pub fn rootfs_mounts(&self) -> impl Iterator<Item = (&'a ContainerId, &'a Mount)> {
        let awaited = self.own_mounts().filter(|_| !self.has_lazy_rootfs());
        awaited.filter_map(|own| match &own.place.area {
            Area::Rootfs(id) if !self.node.registry.is_sandbox(id) => Some((id, own.mount)),
            _ => None,
        })
    }

    /// The runtime unmounts these as the last step of the sandbox's stop.
    pub fn has_image_volumes(&self) -> bool {
        self.own_mounts()
            .any(|own| own.place.area == Area::ImageVolume)
    }

    /// The mount that the runtime unmounts. Where kubelet has a mount namespace of its own, as on
    /// Talos, it sees only a slave of that, from which no umount propagates.
    pub fn runtime_copy<'m>(&'m self, mount: &'m Mount) -> Option<&'m Mount> {
        let namespace = self
            .runtime_process()?
            .namespace
            .filter(|own| *own != mount.namespace)?;
        self.node
            .inspection
            .mounts
            .copies(mount)
            .find(|copy| copy.namespace == namespace)
    }

    /// Whether every container of a pod that never restarts has ended. kubelet publishes that only
    /// once the sandbox has stopped.
    pub fn has_run_to_completion(&self) -> bool {
        let Some(pod) = self.api.filter(|pod| pod.never_restarts) else {
            return false;
        };
        let has_ended = |name| {
            let mut stopped = self.runtime_containers(ContainerState::Stopped);
            stopped.any(|listed| listed.container.name.as_ref() == Some(name))
        };
        self.workers.is_empty()
            && !pod.containers.is_empty()
            && pod.containers.iter().all(|spec| has_ended(&spec.name))
    }
}
