//! Everything that is known of one pod at one scan: what the causes are judged on.

mod blame;
mod claims;
mod clock;
mod culprits;
mod destroying;
mod gate;
mod handles;
mod hooks;
mod life;
mod logs;
mod os;
mod plan;
mod runtime;
mod services;
mod steps;

pub use self::blame::mount_as_holder;
pub use self::destroying::Umount;
pub use self::handles::FileHolder;
pub use self::life::Life;
pub use self::services::Service;
pub use self::steps::{is_full, kubectl, signal};

use crate::diagnosis::Mode;
use crate::diagnosis::history::PodHistory;
use crate::model::{
    ContainerId, Gate, Moment, Name, NodePath, Phase, Pid, PodRef, PodUid, ResourceRef,
};
use crate::node::layout::{Area, Place};
use crate::node::observation::{
    ApiPod, ContainerState, CsiVolume, LogDirectory, LoggedError, Network, PodDirectory,
    PreparedClaim, Process, Runtime, RuntimeContainer, StagedVolume, VolumeDirectory,
};
use crate::node::runtimes;
use crate::node::state::{NodeState, PodMount};

pub struct Case<'a> {
    pub node: &'a NodeState,
    pub uid: &'a PodUid,
    pub pod: &'a PodHistory,
    /// `None` also for a static pod, whose object has no say in its life.
    pub api: Option<&'a ApiPod>,
    pub mounts: Vec<PodMount<'a>>,
    /// The live processes of its containers, the sandbox apart.
    pub workers: Vec<&'a Process>,
    pub sandbox: Vec<&'a Process>,
    /// Processes in its cgroup that belong to no running container.
    pub strays: Vec<&'a Process>,
    /// What the runtime lists for it.
    pub containers: Vec<&'a RuntimeContainer>,
    /// What kubelet or the runtime has logged about it, and may still hold.
    pub errors: Vec<&'a LoggedError>,
    pub life: Life,
    /// The first gate that present state shows it has not passed. `None` unless it is ending.
    pub gate: Option<Gate>,
    pub mode: Mode,
}

impl<'a> Case<'a> {
    pub fn new(node: &'a NodeState, uid: &'a PodUid, pod: &'a PodHistory, mode: Mode) -> Self {
        let is_sandbox = |process: &&Process| {
            let owner = process.actor.cgroup.as_ref();
            owner.is_some_and(|owner| node.registry.is_sandbox_process(owner, &process.actor.comm))
        };
        let (sandbox, workers) = node.members(uid).partition(is_sandbox);
        let containers = match &node.runtime {
            Runtime::Answered(all) => all.iter().filter(|c| c.container.uid == *uid).collect(),
            _ => Vec::new(),
        };
        let mut case = Self {
            node,
            uid,
            pod,
            api: node.api.pod(uid).filter(|pod| pod.mirror_uid.is_none()),
            mounts: node.mounts(uid).collect(),
            workers,
            sandbox,
            strays: Vec::new(),
            containers,
            errors: Vec::new(),
            life: Life::Running,
            gate: None,
            mode,
        };
        if case.has_only_strays() {
            case.strays = [case.workers.split_off(0), case.sandbox.split_off(0)].concat();
        }
        case.errors = case.recent_errors();
        case.life = Life::of(&case);
        case.gate = case.first_open_gate();
        case.drop_errors_of_passed_gates();
        case
    }

    /// Whether its containers are known to have stopped, whatever is left in its cgroup.
    fn has_only_strays(&self) -> bool {
        let is_stopped = |listed: &&RuntimeContainer| listed.state == ContainerState::Stopped;
        let runtime_says_so = !self.containers.is_empty() && self.containers.iter().all(is_stopped);
        self.has_outcome()
            || (self.has_run() && (runtime_says_so || self.has_outlived_its_volumes()))
    }

    fn has_outlived_its_volumes(&self) -> bool {
        let is_loose = |process: &&Process| container_of(process).is_none();
        let saw_volumes_go = self
            .pod
            .timeline
            .volumes
            .values()
            .any(|times| times.is_removed);
        let has_running = !self.sandbox.is_empty()
            || self
                .runtime_containers(ContainerState::Running)
                .next()
                .is_some();
        !self.has_volumes() && !has_running && (saw_volumes_go || self.workers.iter().all(is_loose))
    }

    /// Whether kubelet has published a terminal phase, which it does only once the sandbox has
    /// stopped and the claims are unprepared ([source]).
    ///
    /// [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/kubelet/status/status_manager.go#L1086
    pub fn has_outcome(&self) -> bool {
        self.api.is_some_and(|pod| pod.outcome.is_some())
    }

    /// Every process in the pod's cgroup.
    pub fn members(&self) -> impl Iterator<Item = &'a Process> + Clone {
        self.workers
            .iter()
            .chain(&self.sandbox)
            .chain(&self.strays)
            .copied()
    }

    pub fn process(&self, pid: Pid) -> Option<&'a Process> {
        let surveyed = self.node.survey.processes.get(&pid);
        surveyed.or_else(|| self.node.inspection.late_processes.get(&pid))
    }

    /// What a path is to this pod, if it is this pod's.
    pub fn place(&self, path: &NodePath) -> Option<Place> {
        let mut places = self.node.registry.places(path).into_iter();
        places.find(|place| place.uid == *self.uid)
    }

    /// The DRA claims that kubelet still has prepared for it.
    pub fn prepared_claims(&self) -> impl Iterator<Item = &'a PreparedClaim> {
        let claims = self.node.survey.prepared_claims.iter();
        claims.filter(|claim| claim.pods.contains(self.uid))
    }

    /// The volumes that were staged for it, and that no pod has any more.
    pub fn abandoned_stagings(&self) -> impl Iterator<Item = (&'a StagedVolume, Place)> {
        let staged = self.node.survey.staged_volumes.iter();
        let own = staged.filter_map(|staged| Some((staged, self.place(&staged.path)?)));
        own.filter(|(staged, _)| !self.node.is_published(&staged.path))
    }

    /// When the scan began. Nothing in it is older.
    pub fn now(&self) -> Moment {
        self.node.survey.clock.moment
    }

    pub fn name(&self) -> PodRef {
        self.node.registry.pod(self.uid)
    }

    pub fn directory(&self) -> Option<&'a PodDirectory> {
        self.node.survey.directories.get(self.uid)
    }

    pub fn volumes(&self) -> &'a [VolumeDirectory] {
        self.directory().map_or(&[], |directory| &directory.volumes)
    }

    pub fn own_mounts(&self) -> impl Iterator<Item = &PodMount<'a>> {
        self.mounts.iter().filter(|mount| mount.is_own)
    }

    pub fn is_mounted(&self, point: &NodePath) -> bool {
        self.mounts
            .iter()
            .any(|pod_mount| pod_mount.mount.point == *point)
    }

    /// The volumes that are plain directories now.
    pub fn unmounted_volumes(&self) -> impl Iterator<Item = (&'a VolumeDirectory, Place)> {
        let places = self
            .volumes()
            .iter()
            .filter_map(|volume| Some((volume, self.node.registry.place(&volume.path)?)));
        places.filter(|(_, place)| {
            !place
                .mount_point()
                .is_some_and(|point| self.is_mounted(&point))
        })
    }

    /// Each CSI volume's area, path and driver.
    pub fn csi_volumes(&self) -> impl Iterator<Item = (Area, NodePath, &'a CsiVolume)> {
        let file_systems = self.volumes().iter().filter_map(|volume| {
            Some((
                Area::Volume(volume.volume.clone()),
                volume.path.join("mount"),
                volume.csi.as_ref()?,
            ))
        });
        let links = self
            .node
            .registry
            .roots
            .pod(self.uid)
            .join("volumeDevices/kubernetes.io~csi");
        let blocks = self
            .directory()
            .into_iter()
            .flat_map(|directory| &directory.block_volumes);
        file_systems.chain(blocks.filter_map(move |block| {
            Some((
                Area::BlockDevice(block.name.clone()),
                links.join(&block.name),
                block.csi.as_ref()?,
            ))
        }))
    }

    /// A CSI volume as a finding names it.
    pub fn csi_resource(&self, volume: Option<&Name>, csi: &CsiVolume) -> ResourceRef {
        let known = self
            .node
            .cluster
            .volumes
            .iter()
            .find(|known| known.csi == *csi);
        ResourceRef {
            volume: known.map(|known| &known.name).or(volume).cloned(),
            claim: known.and_then(|known| known.claim.clone()),
            driver: Some(csi.driver.clone()),
            handle: Some(csi.handle.clone()),
        }
    }

    pub fn has_volumes(&self) -> bool {
        !self.volumes().is_empty()
            || self
                .directory()
                .is_some_and(|directory| !directory.block_volumes.is_empty())
            || self
                .mounts
                .iter()
                .any(|mount| mount.place.area.volume_name().is_some())
    }

    /// Whether anything of the named volume is left.
    pub fn has_volume(&self, name: &Name) -> bool {
        let mut blocks = self
            .directory()
            .into_iter()
            .flat_map(|directory| &directory.block_volumes);
        self.volumes().iter().any(|left| left.volume.name == *name)
            || blocks.any(|left| left.name == *name)
            || self
                .mounts
                .iter()
                .any(|mount| mount.place.area.volume_name() == Some(name))
    }

    pub fn has_run(&self) -> bool {
        let has_logs = |logs: &LogDirectory| logs.uid == *self.uid && logs.has_container_logs;
        self.directory().is_some_and(|directory| directory.has_run)
            || self.node.survey.logs.iter().any(has_logs)
            || self.api.is_some_and(|pod| pod.has_started)
            || !self.workers.is_empty()
            || self.node.survey.windows.remains.contains(self.uid)
    }

    pub fn has_hidden_processes(&self) -> bool {
        let cgroup = self.node.survey.cgroups.get(self.uid);
        cgroup.is_some_and(|cgroup| cgroup.has_hidden_processes)
    }

    /// Whether no process of a container or of the sandbox is left.
    pub fn is_idle(&self) -> bool {
        self.workers.is_empty()
            && self.sandbox.is_empty()
            && !self.has_hidden_processes()
            && !self
                .runtime_containers(ContainerState::Running)
                .any(|listed| self.has_process(listed))
    }

    pub fn networks(&self) -> impl Iterator<Item = &'a Network> {
        self.node
            .survey
            .networks
            .iter()
            .filter(|network| network.uid == *self.uid)
    }

    /// Whether the sandbox has stopped and its network has not been taken down.
    pub fn keeps_network(&self) -> bool {
        // kubelet reports the outcome only after StopPodSandbox has succeeded.
        if !self.is_idle() || self.has_outcome() {
            return false;
        }
        let has_netns = self
            .own_mounts()
            .any(|own| own.place.area == Area::Netns && runtimes::is_cni_netns(&own.mount.point));
        let said = self.containers.iter().filter_map(|it| it.keeps_network);
        said.max().unwrap_or_else(|| {
            has_netns || (self.has_volumes() && self.networks().next().is_some())
        })
    }

    /// The earliest phase that has something left to do.
    pub fn phase(&self) -> Option<Phase> {
        let is_running = |is_sandbox| {
            let mut running = self.runtime_containers(ContainerState::Running);
            running.any(|listed| listed.container.is_sandbox == is_sandbox)
        };
        let has_cgroup = self.node.survey.cgroups.contains_key(self.uid);
        let steps = [
            (
                Phase::Containers,
                !self.workers.is_empty() || self.has_hidden_processes(),
            ),
            (Phase::Rootfs, self.rootfs_mounts().next().is_some()),
            (Phase::Containers, is_running(false)),
            (
                Phase::Sandbox,
                !self.sandbox.is_empty()
                    || is_running(true)
                    || self.keeps_network()
                    || self.has_image_volumes(),
            ),
            (Phase::Volumes, self.has_volumes()),
            (Phase::Cgroup, has_cgroup || !self.strays.is_empty()),
            (Phase::PodDir, self.directory().is_some()),
        ];
        steps
            .into_iter()
            .find_map(|(phase, is_left)| is_left.then_some(phase))
    }

    /// Whether nothing is left to unmount or remove but the directory.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), None | Some(Phase::PodDir))
    }

    /// `container "app"`, or what is known of it.
    pub fn container_label(&self, id: Option<&ContainerId>) -> String {
        let registry = &self.node.registry;
        match id.map(|id| (id, registry.container_name(id))) {
            Some((id, _)) if registry.is_sandbox(id) => "the sandbox".to_owned(),
            Some((_, Some(name))) => format!("container \"{name}\""),
            Some((id, None)) => format!("container {}", id.short()),
            None => "the pod".to_owned(),
        }
    }

    pub fn label(&self, area: &Area) -> String {
        match area {
            Area::Rootfs(id) => format!("the rootfs of {}", self.container_label(Some(id))),
            Area::Layer(id) => {
                format!("the layer of {}", self.container_label(Some(id)))
            }
            area => area.to_string(),
        }
    }
}

pub fn container_of(process: &Process) -> Option<&ContainerId> {
    process.actor.cgroup.as_ref()?.container.as_ref()
}
