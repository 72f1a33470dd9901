//! Which gate a pod is at, and who owns it.
//!
//! The order is that of kubelet's [`SyncTerminatingPod`] and [`SyncTerminatedPod`].
//!
//! [`SyncTerminatingPod`]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/kubelet/kubelet.go#L1912
//! [`SyncTerminatedPod`]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/kubelet/kubelet.go#L2059

use super::{Case, Life};
use crate::model::{Cause, Culprit, CulpritKind, Effect, Finding, Gate, GateStatus, LogWriter};
use crate::node::observation::{ContainerState, CsiVolume, Runtime};

impl Case<'_> {
    /// Present state cannot tell the first two gates from the third. Their rules do.
    pub(super) fn first_open_gate(&self) -> Option<Gate> {
        if self.life == Life::Running {
            return None;
        }
        let by_state = self
            .open_runtime_gate()
            .or_else(|| self.open_kubelet_gate());
        let gate = self.failing_gate_before(by_state).or(by_state);
        // A restart goes no further than this.
        gate.filter(|gate| self.life.is_ending() || *gate <= Gate::Sandbox)
    }

    fn open_runtime_gate(&self) -> Option<Gate> {
        if self.has_outcome() {
            return None;
        }
        let is_running = |is_sandbox| {
            let mut running = self.runtime_containers(ContainerState::Running);
            running.any(|listed| listed.container.is_sandbox == is_sandbox)
        };
        // A runtime that lists no running container no longer waits for a rootfs.
        let awaits_rootfs = self.rootfs_mounts().next().is_some()
            && !matches!(self.node.runtime, Runtime::Answered(_));
        first_of([
            (
                Gate::Containers,
                !self.workers.is_empty()
                    || self.has_hidden_processes()
                    || self.sandboxed_containers().next().is_some(),
            ),
            (Gate::Tasks, is_running(false) || awaits_rootfs),
            (
                Gate::Sandbox,
                !self.sandbox.is_empty()
                    || is_running(true)
                    || self.keeps_network()
                    || self.has_image_volumes(),
            ),
            (Gate::Claims, self.prepared_claims().next().is_some()),
        ])
    }

    fn open_kubelet_gate(&self) -> Option<Gate> {
        let has_cgroup = self.node.survey.cgroups.contains_key(self.uid);
        let deleted = self.api.and_then(|pod| Some((pod, pod.deletion?)));
        // kubelet's own DELETE sets the grace period to zero.
        let awaits_kubelet = deleted
            .is_some_and(|(pod, deletion)| !deletion.grace.is_zero() || pod.finalizers.is_empty());
        let has_leftovers = self.directory().is_some() && self.life == Life::Orphaned;
        first_of([
            (Gate::Volumes, self.has_volumes()),
            (Gate::Cgroup, has_cgroup || !self.strays.is_empty()),
            (Gate::ApiServer, awaits_kubelet),
            (Gate::Finalizers, deleted.is_some()),
            (
                Gate::Cleanup,
                has_leftovers || self.abandoned_stagings().next().is_some(),
            ),
        ])
    }

    /// The log can show a gate to be shut that leaves no trace in what podhold could read.
    fn failing_gate_before(&self, by_state: Option<Gate>) -> Option<Gate> {
        let recent = self
            .errors
            .iter()
            .filter(|error| self.is_recent(error) && error.writer == LogWriter::Kubelet);
        let latest = recent
            .map(|error| error.operation.gate())
            .filter(|gate| *gate != Gate::Cleanup)
            .max()?;
        let leaves_no_trace = match latest {
            Gate::Sandbox | Gate::Claims => !self.has_outcome(),
            Gate::ApiServer => self.api.is_none() && self.life != Life::Orphaned,
            _ => false,
        };
        (leaves_no_trace && by_state.is_none_or(|gate| latest < gate)).then_some(latest)
    }

    /// Who has to act for the pod to pass a gate.
    pub fn owner_of(&self, gate: Gate) -> Culprit {
        let container = || {
            let first = self.containers_to_exit().into_iter().next();
            let sandboxed = || {
                let name = self
                    .sandboxed_containers()
                    .next()?
                    .container
                    .name
                    .as_ref()?;
                Some(Culprit::named(CulpritKind::Container, name))
            };
            first
                .map(|first| self.container_culprit(first))
                .or_else(sandboxed)
        };
        let dra_driver = || {
            let driver = self
                .prepared_claims()
                .flat_map(|claim| &claim.drivers)
                .next();
            driver.map(|driver| self.driver_culprit(CulpritKind::DraDriver, driver))
        };
        let csi_driver = |csi: &CsiVolume| self.driver_culprit(CulpritKind::CsiDriver, &csi.driver);
        let owner = match gate {
            Gate::PreStop | Gate::Containers => container(),
            Gate::Tasks | Gate::Sandbox => Some(self.runtime_culprit()),
            Gate::Claims => dra_driver(),
            Gate::Volumes => self.csi_volumes().next().map(|(_, _, csi)| csi_driver(csi)),
            Gate::Finalizers => {
                let first = self.api.and_then(|pod| pod.finalizers.first());
                first.map(|name| Culprit::named(CulpritKind::Finalizer, name))
            }
            Gate::Cleanup => self
                .abandoned_stagings()
                .find_map(|(staged, _)| staged.csi.as_ref())
                .map(csi_driver),
            _ => None,
        };
        owner.unwrap_or_else(|| self.kubelet_culprit())
    }

    /// The gate for the verdict. A finding can show that the pod is at an earlier one.
    pub fn gate_status(&self, findings: &[Finding]) -> Option<GateStatus> {
        let in_the_way = findings.iter().filter(|finding| finding.is_in_the_way());
        let name = in_the_way
            .filter_map(|finding| finding.gate)
            .chain(self.gate)
            .min()?;
        // Nobody else can act while one of these does not.
        let absent = findings.iter().find(|finding| {
            let is_agent = matches!(
                finding.cause,
                Cause::KubeletStalled | Cause::RuntimeUnresponsive
            );
            is_agent && finding.is_in_the_way()
        });
        let absent = absent.and_then(|finding| finding.culprit.clone());
        let wall_time = |moment| self.node.survey.clock.wall_time(moment);
        Some(GateStatus {
            name,
            owner: absent.unwrap_or_else(|| self.owner_of(name)),
            since: self.gate_since().map(wall_time),
            next_attempt_at: self
                .next_attempt()
                .filter(|_| name != Gate::PodWorker)
                .map(wall_time),
        })
    }
}

impl Finding {
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.cause, &self.subject, &self.path) == (other.cause, &other.subject, &other.path)
    }

    /// Whether it is what the pod waits for now.
    pub(crate) fn is_in_the_way(&self) -> bool {
        matches!(self.effect, Effect::Blocks | Effect::Delays)
    }
}

fn first_of<const N: usize>(gates: [(Gate, bool); N]) -> Option<Gate> {
    gates
        .into_iter()
        .find_map(|(gate, is_shut)| is_shut.then_some(gate))
}
