//! What has to be inspected before a pod can be judged.

use super::Case;
use crate::node::observation::{Plan, Process, RunState};

/// Holders are sought on this many of a pod's mounts, its own first. Only an
/// explosion has more.
pub const MAX_MOUNTS_SCANNED: usize = 512;

impl Case<'_> {
    pub fn add_to(&self, plan: &mut Plan) {
        if self.is_windows() {
            self.add_to_windows_plan(&mut plan.windows);
        }
        plan.mounts
            .extend(self.scanned_mounts().map(|pod_mount| pod_mount.mount.id));
        plan.wants_all_mounts |= self.life.is_ending();

        let removals = self.pod.calls.removals.as_ref();
        let is_being_removed =
            removals.is_some_and(|run| self.now().since(run.span.end).as_secs() < 1);
        let mut failures = self.pod.calls.failures.values();
        let was_refused = failures.any(|failure| failure.error.is_refusal());
        if self.directory().is_some() && (was_refused || !is_being_removed) {
            plan.trees.push(self.node.registry.roots.pod(self.uid));
        }
        for (_, place) in self.unmounted_volumes() {
            plan.listings
                .extend(place.mount_point().filter(|point| *point != place.top));
            plan.listings.push(place.top);
        }

        let members = || self.workers.iter().chain(&self.sandbox).chain(&self.strays);
        plan.processes
            .extend(members().map(|process| process.actor.pid));
        plan.processes
            .extend(self.stopped_shims().map(|shim| shim.actor.pid));
        if let Some(cgroup) = self.node.survey.cgroups.get(self.uid)
            && members().next().is_some()
        {
            plan.cgroups.extend(cgroup.paths.iter().cloned());
        }

        plan.csi_drivers
            .extend(self.csi_volumes().map(|(_, _, csi)| csi.driver.clone()));
        plan.wants_cni_calls |= self.life.is_ending() && self.is_idle() && !self.is_finished();
        plan.wants_waiting_calls |= self.life.is_ending() && self.has_volumes();
        plan.has_served_mounts |= self
            .mounts
            .iter()
            .any(|pod_mount| pod_mount.mount.has_server());
    }

    pub fn scanned_mounts(&self) -> impl Iterator<Item = &super::PodMount<'_>> {
        let foreign = self.mounts.iter().filter(|mount| !mount.is_own);
        self.own_mounts().chain(foreign).take(MAX_MOUNTS_SCANNED)
    }

    /// Every stopped shim on the node. Only its arguments tell whose it is.
    pub fn stopped_shims(&self) -> impl Iterator<Item = &Process> {
        self.node.survey.processes.values().filter(|process| {
            let comm = process.actor.comm.as_str();
            process.state == RunState::Stopped
                && (comm.starts_with("containerd-shim") || comm == "conmon")
        })
    }
}
