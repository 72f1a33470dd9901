//! The latest state of the whole node, indexed by pod.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Gap, Pid, PodUid};
use crate::node::layout::{Area, Place, Roots};
use crate::node::mount::{Device, Mount, MountId};
use crate::node::observation::{
    ApiPod, ClusterDetails, HeldMount, Hold, Inspection, LogDigest, Process, Runtime, Survey,
};
use crate::node::registry::PodRegistry;

/// Indexes into an inspection's holds.
#[derive(Default)]
pub struct HoldIndex {
    pub by_mount: HashMap<MountId, Vec<usize>>,
    pub by_device: HashMap<Device, Vec<usize>>,
    pub unlisted: Vec<usize>,
}

impl HoldIndex {
    pub fn index(holds: &[Hold]) -> Self {
        let mut index = Self::default();
        for (at, hold) in holds.iter().enumerate() {
            index.by_device.entry(hold.device).or_default().push(at);
            match hold.mount {
                HeldMount::Listed(id) => index.by_mount.entry(id).or_default().push(at),
                HeldMount::Unlisted { .. } => index.unlisted.push(at),
                HeldMount::Detached => {}
            }
        }
        index
    }
}

pub struct PodMount<'a> {
    pub mount: &'a Mount,
    pub place: &'a Place,
    /// kubelet or the runtime made it. Any other sits on or under such a path.
    pub is_own: bool,
}

pub enum Api {
    NotAsked,
    Failed(String),
    Listed(BTreeMap<PodUid, ApiPod>),
}

impl Api {
    pub fn pods(&self) -> Option<&BTreeMap<PodUid, ApiPod>> {
        match self {
            Self::Listed(pods) => Some(pods),
            _ => None,
        }
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&ApiPod> {
        self.pods()?.get(uid)
    }
}

pub struct NodeState {
    pub registry: PodRegistry,
    pub survey: Survey,
    pub inspection: Inspection,
    pub holds: HoldIndex,
    pub runtime: Runtime,
    pub api: Api,
    pub cluster: ClusterDetails,
    pub logs: LogDigest,
    members: HashMap<PodUid, Vec<Pid>>,
    mounts: BTreeMap<PodUid, Vec<(MountId, Place)>>,
}

impl NodeState {
    pub fn new(roots: Roots) -> Self {
        Self {
            registry: PodRegistry::new(roots),
            survey: Survey::default(),
            inspection: Inspection::default(),
            holds: HoldIndex::default(),
            runtime: Runtime::default(),
            api: Api::NotAsked,
            cluster: ClusterDetails::default(),
            logs: LogDigest::default(),
            members: HashMap::new(),
            mounts: BTreeMap::new(),
        }
    }

    pub fn set_survey(&mut self, survey: Survey) {
        self.registry.learn_survey(&survey);
        self.members.clear();
        for (pid, process) in &survey.processes {
            if let Some(owner) = &process.actor.cgroup
                && process.is_alive()
                && !owner.is_monitor
            {
                self.members
                    .entry(owner.uid.clone())
                    .or_default()
                    .push(*pid);
            }
        }
        self.survey = survey;
        self.index_mounts();
    }

    pub fn set_runtime(&mut self, runtime: Runtime) {
        if let Runtime::Answered(all) = &runtime {
            let containers = || all.iter().map(|listed| &listed.container);
            containers().for_each(|container| self.registry.learn_container(container));
            if containers().any(|container| !container.paths.is_empty()) {
                self.index_mounts();
            }
        }
        self.runtime = runtime;
    }

    fn index_mounts(&mut self) {
        self.mounts.clear();
        for mount in self.survey.mounts.iter() {
            for place in self.registry.places(&mount.point) {
                if !matches!(place.area, Area::Cgroup | Area::Layer(_) | Area::Bundle(_)) {
                    self.mounts
                        .entry(place.uid.clone())
                        .or_default()
                        .push((mount.id, place));
                }
            }
        }
    }

    pub fn set_inspection(&mut self, inspection: Inspection) {
        self.holds = HoldIndex::index(&inspection.holds);
        self.inspection = inspection;
    }

    /// The pods that have something under the kubelet root, or an object.
    pub fn present_pods(&self) -> impl Iterator<Item = &PodUid> {
        let has_volume = |mounts: &[(MountId, Place)]| {
            mounts
                .iter()
                .any(|(_, place)| place.area.volume_name().is_some())
        };
        let mounted = self
            .mounts
            .iter()
            .filter(move |(_, mounts)| has_volume(mounts));
        let objects = self.api.pods().into_iter().flat_map(BTreeMap::keys);
        self.survey
            .directories
            .keys()
            .chain(mounted.map(|(uid, _)| uid))
            .chain(&self.survey.windows.remains)
            .chain(objects)
    }

    pub fn members(&self, uid: &PodUid) -> impl Iterator<Item = &Process> + use<'_> {
        let pids = self.members.get(uid).into_iter().flatten();
        pids.filter_map(|pid| self.survey.processes.get(pid))
    }

    pub fn mounts(&self, uid: &PodUid) -> impl Iterator<Item = PodMount<'_>> + use<'_> {
        let table = &self.survey.mounts;
        self.mounts
            .get(uid)
            .into_iter()
            .flatten()
            .filter_map(move |(id, place)| {
                let mount = table.get(*id)?;
                let is_stacked = table
                    .parent(mount)
                    .is_some_and(|parent| parent.point == mount.point);
                let is_own = !is_stacked && place.mount_point().as_ref() == Some(&mount.point);
                Some(PodMount {
                    mount,
                    place,
                    is_own,
                })
            })
    }

    /// The pods whose teardown includes a mount.
    pub fn users_of(&self, mount: MountId) -> impl Iterator<Item = &PodUid> {
        let uses = move |mounts: &[(MountId, Place)]| mounts.iter().any(|(id, _)| *id == mount);
        self.mounts
            .iter()
            .filter(move |(_, mounts)| uses(mounts))
            .map(|(uid, _)| uid)
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let api = match &self.api {
            Api::NotAsked => Some(Gap::ApiNotAsked),
            Api::Failed(reason) => Some(Gap::ApiFailed(reason.clone())),
            Api::Listed(_) => None,
        };
        let runtime = match self.runtime.clone() {
            Runtime::NotAsked => Some(Gap::RuntimeNotFound),
            Runtime::Silent { endpoint, reason } | Runtime::Unusable { endpoint, reason } => {
                Some(Gap::RuntimeFailed { endpoint, reason })
            }
            Runtime::Answered(_) => None,
        };
        api.into_iter()
            .chain(runtime)
            .chain(self.cluster.gaps.iter().cloned())
            .chain(self.logs.gaps.iter().cloned())
            .chain(self.survey.gaps.iter().cloned())
            .chain(self.inspection.gaps.iter().cloned())
            .collect()
    }
}
