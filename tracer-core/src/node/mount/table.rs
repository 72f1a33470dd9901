//! The mounts of any number of namespaces, and how an umount propagates among them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Device, Mount, MountId, NamespaceId, PeerGroup};
use crate::model::NodePath;

#[derive(Clone, Debug, Default)]
pub struct MountTable {
    mounts: BTreeMap<MountId, Mount>,
    children: HashMap<MountId, Vec<MountId>>,
    at_point: HashMap<(NamespaceId, NodePath), Stacks>,
    /// The mounts at each [site](Self::site) of each file system.
    at_site: HashMap<(Device, NodePath), Vec<MountId>>,
    /// The groups that each group passes its events on to.
    slave_groups: HashMap<PeerGroup, BTreeSet<PeerGroup>>,
}

/// The top mount of each stack at one mount point, by the mount that the stack stands in. That is
/// `None` for a namespace's first mount, whose parent is outside the table.
type Stacks = BTreeMap<Option<MountId>, MountId>;

/// Where the umount of one mount takes effect.
#[derive(Debug)]
pub struct Reach {
    site: NodePath,
    groups: BTreeSet<PeerGroup>,
}

impl Reach {
    /// Whether it takes in a mount at `site` whose parent is in, or a slave of, `groups`.
    pub fn covers<'a>(
        &self,
        site: &NodePath,
        groups: impl IntoIterator<Item = &'a PeerGroup>,
    ) -> bool {
        *site == self.site && groups.into_iter().any(|group| self.groups.contains(group))
    }
}

impl FromIterator<Mount> for MountTable {
    fn from_iter<I: IntoIterator<Item = Mount>>(mounts: I) -> Self {
        let mut table = Self {
            mounts: mounts.into_iter().map(|mount| (mount.id, mount)).collect(),
            ..Self::default()
        };
        for mount in table.mounts.values() {
            if mount.parent != mount.id {
                table
                    .children
                    .entry(mount.parent)
                    .or_default()
                    .push(mount.id);
            }
            if let Some(key) = table.site_key(mount) {
                table.at_site.entry(key).or_default().push(mount.id);
            }
            if let Some(group) = mount.group {
                for master in &mount.masters {
                    table.slave_groups.entry(*master).or_default().insert(group);
                }
            }
        }
        table.at_point = table.stacks();
        table
    }
}

impl MountTable {
    /// Each stack is climbed once, since a leak can pile up tens of thousands of mounts.
    fn stacks(&self) -> HashMap<(NamespaceId, NodePath), Stacks> {
        let mut stacks: HashMap<_, Stacks> = HashMap::new();
        for bottom in self.iter() {
            let parent = self.parent(bottom);
            if parent.is_some_and(|parent| parent.point == bottom.point) {
                continue;
            }
            let mut top = bottom;
            while let Some(above) = self
                .children(top)
                .filter(|it| it.point == bottom.point)
                .last()
            {
                top = above;
            }
            let at_point = stacks
                .entry((bottom.namespace, bottom.point.clone()))
                .or_default();
            at_point.insert(parent.map(|parent| parent.id), top.id);
        }
        stacks
    }

    fn site_key(&self, mount: &Mount) -> Option<(Device, NodePath)> {
        Some((self.parent(mount)?.device, self.site(mount)?))
    }

    pub fn get(&self, id: MountId) -> Option<&Mount> {
        self.mounts.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.values()
    }

    fn resolve<'a>(&'a self, ids: Option<&'a Vec<MountId>>) -> impl Iterator<Item = &'a Mount> {
        ids.into_iter().flatten().filter_map(|id| self.get(*id))
    }

    pub fn children(&self, mount: &Mount) -> impl Iterator<Item = &Mount> + use<'_> {
        self.resolve(self.children.get(&mount.id))
    }

    pub fn parent(&self, mount: &Mount) -> Option<&Mount> {
        self.get(mount.parent)
            .filter(|parent| parent.id != mount.id)
    }

    /// The mount point, as a path in the parent's file system. Unlike the mount
    /// point's own path, it is the same in every namespace.
    pub fn site(&self, mount: &Mount) -> Option<NodePath> {
        self.parent(mount)?.to_fs_path(&mount.point)
    }

    pub fn has_point(&self, namespace: NamespaceId, path: &NodePath) -> bool {
        self.at_point.contains_key(&(namespace, path.clone()))
    }

    /// The mount that a look-up of `path` ends in, if no symlink is on its way.
    pub fn containing(&self, namespace: NamespaceId, path: &NodePath) -> Option<&Mount> {
        let mut ancestors: Vec<NodePath> = path.ancestors().collect();
        ancestors.reverse();
        let mut reached = None;
        for point in ancestors {
            // Mounts under a covered one are hidden, so only a stack in the mount reached counts.
            let stacks = self.at_point.get(&(namespace, point));
            reached = stacks
                .and_then(|stacks| stacks.get(&reached))
                .copied()
                .or(reached);
        }
        self.get(reached?)
    }

    /// `None` if the mount's parent is private, so that the umount goes no further.
    pub fn reach(&self, mount: &Mount) -> Option<Reach> {
        let mut pending = vec![self.parent(mount)?.group?];
        let mut groups = BTreeSet::new();
        while let Some(group) = pending.pop() {
            if groups.insert(group) {
                pending.extend(self.slave_groups.get(&group).into_iter().flatten());
            }
        }
        let site = self.site(mount)?;
        Some(Reach { site, groups })
    }

    /// The other mounts at the same mount point of the same file system.
    pub fn copies<'a>(&'a self, mount: &'a Mount) -> impl Iterator<Item = &'a Mount> {
        let ids = self.site_key(mount).and_then(|key| self.at_site.get(&key));
        self.resolve(ids).filter(move |copy| copy.id != mount.id)
    }

    /// Whether an umount with this reach would go on to `copy`.
    pub fn is_reached(&self, copy: &Mount, reach: &Reach) -> bool {
        let Some((parent, site)) = self.parent(copy).zip(self.site(copy)) else {
            return false;
        };
        reach.covers(&site, parent.group.iter().chain(&parent.masters))
    }

    /// A propagated umount passes over a copy that has mounts inside it. A single
    /// mount on top of the copy does not count.
    pub fn is_shielded(&self, copy: &Mount) -> bool {
        let mut children = self.children(copy);
        match (children.next(), children.next()) {
            (None, _) => false,
            (Some(only), None) => only.point != copy.point,
            (Some(_), Some(_)) => true,
        }
    }
}

/// It is stored as its mounts, and indexed anew when it is read.
impl Serialize for MountTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for MountTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<Mount>::deserialize(deserializer)?
            .into_iter()
            .collect())
    }
}
