//! What has to be inspected, or asked of the API server, before a pod can be judged.

use super::Case;
use crate::diagnosis::thresholds::{ERROR_PERSISTS, LONG_REMOVAL, MAX_FOREIGN_MOUNTS};
use crate::model::{Gate, NodePath};
use crate::node::mount::Device;
use crate::node::observation::{ClusterQuestions, Plan, StagedVolume};
use crate::node::state::PodMount;

impl<'a> Case<'a> {
    pub(super) fn add_to_plan(&self, plan: &mut Plan) {
        self.plan_paths(plan);
        self.plan_processes(plan);
        self.plan_drivers(plan);
    }

    fn plan_paths(&self, plan: &mut Plan) {
        plan.mounts
            .extend(self.scanned_mounts().map(|pod_mount| pod_mount.mount.id));
        plan.wants_all_mounts |= self.life.is_ending();
        plan.has_served_mounts |= self
            .mounts
            .iter()
            .any(|pod_mount| pod_mount.mount.has_server());

        let removals = self.pod.calls.removals.as_ref();
        let is_being_removed =
            removals.is_some_and(|run| self.now().since(run.span.end) < LONG_REMOVAL);
        let was_refused = self
            .pod
            .calls
            .failures
            .values()
            .any(|failure| failure.error.is_refusal());
        if self.directory().is_some() && (was_refused || !is_being_removed) {
            plan.trees.push(self.node.registry.roots.pod(self.uid));
        }
        for (_, place) in self.unmounted_volumes() {
            plan.listings
                .extend(place.mount_point().filter(|point| *point != place.top));
            plan.listings.push(place.top);
        }
    }

    fn plan_processes(&self, plan: &mut Plan) {
        plan.processes.extend(
            self.members()
                .chain(self.node.stopped_shims())
                .map(|process| process.actor.pid),
        );
        if let Some(cgroup) = self.node.survey.cgroups.get(self.uid)
            && self.members().next().is_some()
        {
            plan.cgroups.extend(cgroup.paths.iter().cloned());
        }
        let is_under_way = self.life.is_ending() && !self.is_finished();
        // CRI-O deletes the network first, while the sandbox is still ready.
        plan.wants_cni_calls |=
            is_under_way && (self.keeps_network() || self.gate == Some(Gate::Sandbox));
        plan.wants_waiting_calls |= is_under_way || self.gate == Some(Gate::Tasks);
        plan.wants_mount_helpers |= self.never_started();
    }

    fn plan_drivers(&self, plan: &mut Plan) {
        plan.csi_drivers
            .extend(self.csi_volumes().map(|(_, _, csi)| csi.driver.clone()));
        plan.dra_drivers.extend(
            self.prepared_claims()
                .flat_map(|claim| claim.drivers.iter().cloned()),
        );
        for (staged, _) in self.abandoned_stagings() {
            plan.csi_drivers
                .extend(staged.csi.iter().map(|csi| csi.driver.clone()));
            plan.wants_waiting_calls = true;
            // Finding a device's users takes a look at every descriptor on the node.
            if let Some(error) = self.unstage_error(staged) {
                plan.devices.extend(self.device_of(staged));
                let named = error.subject.path.iter();
                plan.device_files.extend(
                    named
                        .filter(|path| path.is_within(&NodePath::new("/dev")))
                        .cloned(),
                );
            }
        }
    }

    /// The device that is or was mounted at a staging path.
    pub fn device_of(&self, staged: &StagedVolume) -> Option<Device> {
        let mounted = self
            .mounts
            .iter()
            .map(|own| own.mount)
            .find(|mount| mount.point.is_within(&staged.path));
        let remembered = || {
            self.pod
                .devices
                .iter()
                .find(|(_, (_, point))| *point == staged.path)
        };
        mounted
            .map(|mount| mount.device)
            .or_else(|| remembered().map(|(device, _)| *device))
    }

    /// Adds what the API server could say about the pod's gate.
    pub fn add_questions(&self, questions: &mut ClusterQuestions) {
        let is_deleted = self.api.is_some_and(|pod| pod.deletion.is_some());
        // Most teardowns are over sooner than an answer would come.
        let has_waited = self
            .requested()
            .is_none_or(|at| self.now().since(at) >= ERROR_PERSISTS);
        if is_deleted && has_waited {
            questions.lease |= matches!(
                self.gate,
                Some(Gate::Containers | Gate::Sandbox | Gate::ApiServer)
            );
            questions.webhooks |= self.gate >= Some(Gate::ApiServer);
        }
        let abandoned = self
            .abandoned_stagings()
            .filter_map(|(staged, _)| staged.csi.clone());
        questions.volumes.extend(abandoned);
    }

    pub fn scanned_mounts(&self) -> impl Iterator<Item = &PodMount<'a>> {
        let foreign = self.mounts.iter().filter(|mount| !mount.is_own);
        self.own_mounts().chain(foreign.take(MAX_FOREIGN_MOUNTS))
    }
}
