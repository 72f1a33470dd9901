//! What an umount takes with it, and how to keep it to the pod's own mounts.

use std::collections::{BTreeSet, HashMap, HashSet};

use tracer_core::model::{NodePath, PodUid};
use tracer_core::node::mount::{Device, Mount, MountId, MountTable, NamespaceId};

use super::{Bystander, Bystanders};

/// An umount that harms nobody.
pub struct SafeUmount<'a> {
    /// These have to be made slaves first, so that the umount does not propagate from them.
    pub isolated: Vec<&'a NodePath>,
    /// The pod's own copies, as under a second path to kubelet's root, that it then misses.
    pub copies: Vec<&'a NodePath>,
}

impl<'a> Bystanders<'a> {
    /// `targets` are unmounted by their paths. A lazy umount takes the mounts under them along.
    pub fn of_umount(
        self,
        targets: &[&'a Mount],
        is_lazy: bool,
    ) -> Result<SafeUmount<'a>, Bystander> {
        let (table, mut owners) = (self.table(), Owners::new(self));
        let (mut isolated, mut missed) = (BTreeSet::new(), Vec::new());
        for mount in taken_along(table, targets, is_lazy) {
            let is_own = owners.is_own(mount);
            let direct = owners.of(mount).filter(Bystander::is_pod);
            // A pod that was given this mount comes back with an empty directory in its place.
            let by_source = || {
                self.pod_with_mount(|it| {
                    it.device == mount.device && it.root.is_within(&mount.root)
                })
            };
            if let Some(pod) = direct.or_else(|| (!is_own).then(by_source)?) {
                return Err(pod);
            }
            let copies = Vec::from_iter(table.propagated(mount));
            let harmed = copies.iter().filter_map(|copy| owners.of(copy));
            let harmed = harmed.filter(|it| is_own || it.is_pod());
            let Some(bystander) = harmed.min_by_key(|it| !it.is_pod()) else {
                continue;
            };
            let mut on_node = copies;
            on_node.retain(|it| it.namespace == self.node.survey.namespace && owners.is_own(it));
            for own in on_node.iter().chain([&mount]) {
                match table.parent(own).filter(|it| owners.can_isolate(it)) {
                    Some(parent) => isolated.insert(&parent.point),
                    None => return Err(bystander),
                };
            }
            if targets.iter().any(|target| target.id == mount.id) {
                missed.extend(on_node.iter().map(|copy| &copy.point));
            }
        }
        let is_inner =
            |point: &NodePath| point.ancestors().skip(1).any(|it| isolated.contains(&it));
        missed.retain(|point| targets.iter().all(|target| target.point != **point));
        Ok(SafeUmount {
            isolated: isolated
                .iter()
                .copied()
                .filter(|it| !is_inner(it))
                .collect(),
            copies: missed,
        })
    }

    /// A forced umount fails the calls of the whole file system, through whichever mount.
    pub fn of_abort(self, mount: &Mount) -> Option<Bystander> {
        let mut owners = Owners::new(self);
        let others = self.table().iter().filter(|it| it.device == mount.device);
        let harmed = others.filter_map(|other| owners.of(other));
        harmed.min_by_key(|it| !it.is_pod())
    }
}

/// A path leads to the top of a stack, so what is on top of a target counts too.
fn taken_along<'a>(table: &'a MountTable, targets: &[&'a Mount], is_lazy: bool) -> Vec<&'a Mount> {
    let (mut all, mut next) = (targets.to_vec(), 0);
    let mut seen: HashSet<MountId> = targets.iter().map(|it| it.id).collect();
    while let Some(mount) = all.get(next).copied() {
        let children = table.children(mount);
        let taken = children.filter(|child| is_lazy || child.point == mount.point);
        all.extend(taken.filter(|child| seen.insert(child.id)));
        next += 1;
    }
    all
}

/// A directory, in the terms that are the same in every namespace.
type Location = (Device, NodePath);

/// Says whose a mount is.
pub struct Owners<'a> {
    bystanders: Bystanders<'a>,
    by_namespace: HashMap<NamespaceId, &'a PodUid>,
    /// The tops of the pod's paths.
    own: Vec<Location>,
    /// kubelet's directories and those above them.
    overviews: Vec<Location>,
    /// Mounts can be stacked by the thousand, so each is climbed once.
    known: HashMap<MountId, bool>,
}

impl<'a> Owners<'a> {
    pub fn new(bystanders: Bystanders<'a>) -> Self {
        let Bystanders { node, uid } = bystanders;
        let (survey, roots) = (&node.survey, &node.registry.roots);
        let locate = |path: &NodePath, seen_from: &NodePath| {
            let mount = survey.mounts.containing(survey.namespace, seen_from)?;
            Some((mount.device, mount.to_fs_path(path)?))
        };
        let mut tops: BTreeSet<_> = node.mounts(uid).map(|it| it.place.top.clone()).collect();
        tops.insert(roots.pod(uid));
        let own = tops.iter().filter_map(|top| locate(top, &top.parent()?));
        let above = roots.pods().ancestors().chain(roots.csi().ancestors());
        let in_pods = survey.processes.values().filter_map(|process| {
            let namespace = process.namespace.filter(|own| *own != survey.namespace)?;
            let owner = process.actor.cgroup.as_ref().filter(|it| !it.is_monitor)?;
            Some((namespace, &owner.uid))
        });
        let mut by_namespace = HashMap::new();
        for (namespace, pod) in in_pods {
            let known = by_namespace.entry(namespace).or_insert(pod);
            // A debugging pod may have entered another's namespace.
            if *known != pod && bystanders.pod(known).is_none() {
                *known = pod;
            }
        }
        Self {
            bystanders,
            by_namespace,
            own: own.collect(),
            overviews: above.filter_map(|path| locate(&path, &path)).collect(),
            known: HashMap::new(),
        }
    }

    /// `None` if nobody would miss it.
    pub fn of(&mut self, mount: &Mount) -> Option<Bystander> {
        let node = self.bystanders.node;
        if mount.namespace != node.survey.namespace {
            let pod = self
                .bystanders
                .pod(self.by_namespace.get(&mount.namespace)?);
            return pod.filter(|_| !self.is_own(mount));
        }
        let places = node.registry.places(&mount.point);
        if places.is_empty() && !self.is_own(mount) {
            return Some(Bystander::NodeMount(mount.point.clone()));
        }
        places.iter().find_map(|it| self.bystanders.pod(&it.uid))
    }

    /// Whether it is in the pod's own directories, by whatever path. A namespace that was given
    /// all of kubelet's, as a node agent is, sees every pod's mounts come and go.
    fn is_own(&mut self, mount: &Mount) -> bool {
        let table = self.bystanders.table();
        let is_elsewhere = mount.namespace != self.bystanders.node.survey.namespace;
        let (mut climbed, mut verdict, mut at) = (Vec::new(), false, mount);
        while let Some(parent) = table.parent(at) {
            climbed.push(at.id);
            let is_in_pod = |site: NodePath| {
                let mut tops = self.own.iter();
                tops.any(|(device, top)| *device == parent.device && site.is_within(top))
            };
            let is_overview = is_elsewhere
                && self
                    .overviews
                    .contains(&(parent.device, parent.root.clone()));
            let is_own = is_overview || table.site(at).is_some_and(is_in_pod);
            if let Some(found) = self.known.get(&at.id).copied().or(is_own.then_some(true)) {
                verdict = found;
                break;
            }
            at = parent;
        }
        self.known
            .extend(climbed.into_iter().map(|id| (id, verdict)));
        verdict
    }

    /// Only a mount that its path leads to can have its propagation changed.
    fn can_isolate(&mut self, mount: &Mount) -> bool {
        let survey = &self.bystanders.node.survey;
        let reached = survey.mounts.containing(survey.namespace, &mount.point);
        reached.is_some_and(|top| top.id == mount.id)
            && self.is_own(mount)
            && self.of(mount).is_none()
    }
}
