//! The mounts of any number of namespaces, and how an umount propagates among them.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Device, Mount, MountId, NamespaceId, PeerGroup};
use crate::model::NodePath;

/// A leak can make tens of thousands of mounts, so tables share their mounts, clones share their
/// indexes, and each index is a sorted list.
#[derive(Clone, Debug, Default)]
pub struct MountTable(Arc<Indexed>);

/// A place in [`Indexed::mounts`].
type Position = u32;

#[derive(Debug, Default)]
struct Indexed {
    /// By id.
    mounts: Vec<Arc<Mount>>,
    by_parent: Vec<(MountId, Position)>,
    /// The bottom and the top of each stack of mounts, by a hash of its namespace and mount point.
    stacks: Vec<(u64, (Position, Position))>,
    /// By a hash of its [site](MountTable::site) and that site's file system.
    by_site: Vec<(u64, Position)>,
    /// It has a secret key, so that no pod can choose paths that collide.
    hasher: RandomState,
    /// The groups that each group passes its events on to.
    slave_groups: HashMap<PeerGroup, BTreeSet<PeerGroup>>,
}

fn with_key<K: Ord, V: Copy>(sorted: &[(K, V)], key: K) -> impl Iterator<Item = V> {
    let rest = &sorted[sorted.partition_point(|(other, _)| *other < key)..];
    let equal = rest.iter().take_while(move |(other, _)| *other == key);
    equal.map(|(_, value)| *value)
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.shrink_to_fit();
    items
}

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
        Self::of_shared(mounts.into_iter().map(Arc::new).collect())
    }
}

impl Indexed {
    fn at(&self, position: Position) -> &Mount {
        &self.mounts[position as usize]
    }

    fn get(&self, id: MountId) -> Option<&Arc<Mount>> {
        let found = self.mounts.binary_search_by_key(&id, |mount| mount.id);
        self.mounts.get(found.ok()?)
    }

    fn parent(&self, mount: &Mount) -> Option<&Mount> {
        let parent = self.get(mount.parent).filter(|it| it.id != mount.id)?;
        Some(parent)
    }

    fn site_key(&self, mount: &Mount) -> Option<u64> {
        let parent = self.parent(mount)?;
        let site: (Device, NodePath) = (parent.device, parent.to_fs_path(&mount.point)?);
        Some(self.hasher.hash_one(site))
    }

    /// Each stack is climbed once, from its bottom.
    fn stack_on(&self, bottom: Position) -> Option<(u64, (Position, Position))> {
        let mount = self.at(bottom);
        if self
            .parent(mount)
            .is_some_and(|parent| parent.point == mount.point)
        {
            return None;
        }
        let above = |below: &Position| {
            let children = with_key(&self.by_parent, self.at(*below).id);
            children
                .filter(|it| self.at(*it).point == mount.point)
                .last()
        };
        let top = std::iter::successors(Some(bottom), above).last()?;
        Some((
            self.hasher.hash_one((mount.namespace, &mount.point)),
            (bottom, top),
        ))
    }

    fn stacks_at(
        &self,
        namespace: NamespaceId,
        point: &NodePath,
    ) -> impl Iterator<Item = (Position, Position)> + use<'_> {
        with_key(&self.stacks, self.hasher.hash_one((namespace, point)))
    }
}

impl MountTable {
    /// Of two mounts with one id, the later counts.
    pub fn of_shared(mut mounts: Vec<Arc<Mount>>) -> Self {
        mounts.reverse();
        mounts.sort_by_key(|mount| mount.id);
        mounts.dedup_by_key(|mount| mount.id);
        mounts.shrink_to_fit();
        let all = 0..mounts.len() as Position;
        let mut table = Indexed {
            mounts,
            ..Indexed::default()
        };
        let children = all
            .clone()
            .filter(|at| table.at(*at).parent != table.at(*at).id);
        table.by_parent = sorted(children.map(|at| (table.at(at).parent, at)));
        table.by_site = sorted(
            all.clone()
                .filter_map(|at| Some((table.site_key(table.at(at))?, at))),
        );
        table.stacks = sorted(all.filter_map(|at| table.stack_on(at)));
        for mount in &table.mounts {
            for (master, group) in mount
                .masters
                .iter()
                .filter_map(|it| Some((*it, mount.group?)))
            {
                table.slave_groups.entry(master).or_default().insert(group);
            }
        }
        Self(Arc::new(table))
    }

    /// The table's own copy of `mount`, if it has one.
    pub fn share(&self, mount: Mount) -> Arc<Mount> {
        let known = self.0.get(mount.id).filter(|known| ***known == mount);
        known.cloned().unwrap_or_else(|| Arc::new(mount))
    }

    /// A table of `mounts`, which is this one if they are its own.
    pub fn updated(&self, mounts: Vec<Arc<Mount>>) -> Self {
        let is_own = |mount: &Arc<Mount>| {
            self.0
                .get(mount.id)
                .is_some_and(|own| Arc::ptr_eq(own, mount))
        };
        if mounts.len() == self.0.mounts.len() && mounts.iter().all(is_own) {
            return self.clone();
        }
        Self::of_shared(mounts)
    }

    pub fn shared(&self) -> &[Arc<Mount>] {
        &self.0.mounts
    }

    pub fn get(&self, id: MountId) -> Option<&Mount> {
        self.0.get(id).map(|mount| &**mount)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.0.mounts.iter().map(|mount| &**mount)
    }

    pub fn children(&self, mount: &Mount) -> impl Iterator<Item = &Mount> + use<'_> {
        with_key(&self.0.by_parent, mount.id).map(|at| self.0.at(at))
    }

    pub fn parent(&self, mount: &Mount) -> Option<&Mount> {
        self.0.parent(mount)
    }

    /// The mount point, as a path in the parent's file system. Unlike the mount
    /// point's own path, it is the same in every namespace.
    pub fn site(&self, mount: &Mount) -> Option<NodePath> {
        self.parent(mount)?.to_fs_path(&mount.point)
    }

    pub fn has_point(&self, namespace: NamespaceId, path: &NodePath) -> bool {
        self.0.stacks_at(namespace, path).next().is_some()
    }

    /// The mount that a look-up of `path` ends in, if no symlink is on its way.
    pub fn containing(&self, namespace: NamespaceId, path: &NodePath) -> Option<&Mount> {
        let mut ancestors: Vec<NodePath> = path.ancestors().collect();
        ancestors.reverse();
        let mut reached = None;
        for point in ancestors {
            // Mounts under a covered one are hidden, so only a stack in the mount reached counts.
            let stands_in = |bottom| self.parent(self.0.at(bottom)).map(|parent| parent.id);
            let stacks = self.0.stacks_at(namespace, &point);
            let stack = stacks
                .filter(|(bottom, _)| stands_in(*bottom) == reached)
                .last();
            reached = stack.map(|(_, top)| self.0.at(top).id).or(reached);
        }
        self.get(reached?)
    }

    /// `None` if the mount's parent is private, so that the umount goes no further.
    pub fn reach(&self, mount: &Mount) -> Option<Reach> {
        let mut pending = vec![self.parent(mount)?.group?];
        let mut groups = BTreeSet::new();
        while let Some(group) = pending.pop() {
            if groups.insert(group) {
                pending.extend(self.0.slave_groups.get(&group).into_iter().flatten());
            }
        }
        let site = self.site(mount)?;
        Some(Reach { site, groups })
    }

    /// The other mounts at the same mount point of the same file system.
    pub fn copies<'a>(&'a self, mount: &'a Mount) -> impl Iterator<Item = &'a Mount> {
        let key = self.0.site_key(mount).into_iter();
        let at_site = key.flat_map(|key| with_key(&self.0.by_site, key));
        at_site
            .map(|at| self.0.at(at))
            .filter(move |copy| copy.id != mount.id)
    }

    /// The copies that an umount of this mount goes on to.
    pub fn propagated<'a>(&'a self, mount: &'a Mount) -> impl Iterator<Item = &'a Mount> {
        let reach = self.reach(mount);
        self.copies(mount)
            .filter(move |copy| reach.as_ref().is_some_and(|it| self.is_reached(copy, it)))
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
