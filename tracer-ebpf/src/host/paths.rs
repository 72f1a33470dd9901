//! From the path that a process used to its canonical path, which is the one that kubelet uses.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracer_core::model::NodePath;
use tracer_core::node::mount::{Mount, MountTable, NamespaceId};
use tracer_core::node::observation::Actor;
use tracer_core::node::runtimes::TASKS;

use crate::abi::ROOT_COUNT;
use crate::host::deadline::BoundedWorkers;
use crate::host::discovery::LinuxHost;

use crate::host::fs::{Access, NodeFs};

/// A namespace's mounts are read again no more often than this.
const FRESH: Duration = Duration::from_secs(1);
const KEPT: Duration = Duration::from_secs(60);
const MAX_VIEWS: usize = 512;
/// As in the probes: a bind of anything deeper is a container's own volume.
const VIEW_DEPTH: usize = 3;
const SYMLINK_DEADLINE: Duration = Duration::from_millis(250);

/// The directories under which calls are traced, in the probes' order.
#[derive(Clone, PartialEq, Eq)]
pub struct TracedRoots([Option<NodePath>; ROOT_COUNT]);

impl TracedRoots {
    pub fn of(node: &LinuxHost) -> Self {
        Self([
            Some(node.roots.pods()),
            Some(node.roots.pod_logs.clone()),
            node.roots.csi().parent(),
            node.runtime_state().map(|state| state.join(TASKS)),
        ])
    }

    pub fn slots(&self) -> &[Option<NodePath>; ROOT_COUNT] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = &NodePath> {
        self.0.iter().flatten()
    }

    /// By the number that an event gives it.
    pub fn numbered(&self, number: u32) -> Option<&NodePath> {
        self.0.get((number as usize).checked_sub(1)?)?.as_ref()
    }
}

/// How one mount namespace shows the traced roots.
pub struct View {
    fs: NodeFs,
    /// Each place where a root or a part of one shows, and what kubelet calls it.
    pub aliases: Vec<(NodePath, NodePath)>,
    /// The mount points outside them, with whether the mount has a server.
    points: HashMap<NodePath, bool>,
    read_at: Instant,
}

/// A root, by its file system and its path in that.
struct Anchor<'a> {
    mount: &'a Mount,
    fs_path: NodePath,
    root: &'a NodePath,
}

fn anchors<'a>(
    roots: &'a TracedRoots,
    node: &'a MountTable,
    namespace: NamespaceId,
) -> Vec<Anchor<'a>> {
    let anchor = |root| {
        let mount = node.containing(namespace, root)?;
        Some(Anchor {
            mount,
            fs_path: mount.to_fs_path(root)?,
            root,
        })
    };
    roots.iter().filter_map(anchor).collect()
}

fn aliases(anchors: &[Anchor], table: &MountTable) -> Vec<(NodePath, NodePath)> {
    let mut aliases = Vec::new();
    for Anchor {
        mount: home,
        fs_path,
        root,
    } in anchors
    {
        // Only the top of a stack shows, and an explosion makes stacks of thousands.
        let is_covered = |mount: &Mount| table.children(mount).any(|it| it.point == mount.point);
        for mount in table
            .iter()
            .filter(|mount| mount.device == home.device && !is_covered(mount))
        {
            let whole = mount
                .from_fs_path(fs_path)
                .map(|alias| (alias, (*root).clone()));
            let part = || {
                let below = mount.root.below(fs_path)?;
                // Of the files that a container is given, only a directory can be a view.
                let is_view = below.depth() <= VIEW_DEPTH
                    && !matches!(
                        below.components().nth(1),
                        Some(b"etc-hosts" | b"containers")
                    );
                is_view.then(|| (mount.point.clone(), root.join(below)))
            };
            let is_shown = |(alias, _): &(NodePath, NodePath)| {
                table
                    .containing(mount.namespace, alias)
                    .is_some_and(|top| top.id == mount.id)
            };
            aliases.extend(whole.or_else(part).filter(is_shown));
        }
    }
    aliases
}

impl View {
    pub fn read(node: &LinuxHost, fs: NodeFs) -> Self {
        let (roots, home) = (TracedRoots::of(node), node.fs());
        let node_table = node.read_mounts(&home).unwrap_or_default();
        let foreign_table =
            (fs.namespace != home.namespace).then(|| fs.mounts(&node_table).unwrap_or_default());
        let table = foreign_table.as_ref().unwrap_or(&node_table);
        let mut aliases = aliases(&anchors(&roots, &node_table, home.namespace), table);
        if foreign_table.is_none() {
            aliases.extend(roots.iter().map(|root| (root.clone(), root.clone())));
        }
        let tops: HashSet<&NodePath> = aliases.iter().map(|(alias, _)| alias).collect();
        let outside = table
            .iter()
            .filter(|mount| !mount.point.ancestors().any(|above| tops.contains(&above)));
        let points = outside
            .map(|mount| (mount.point.clone(), mount.has_server()))
            .collect();
        Self {
            fs,
            aliases,
            points,
            read_at: Instant::now(),
        }
    }

    fn translate(&self, path: &NodePath) -> Option<NodePath> {
        self.aliases
            .iter()
            .find_map(|(alias, root)| path.rebased(alias, root))
    }

    fn access(&self, path: &NodePath) -> Access {
        let is_served = path
            .ancestors()
            .any(|above| above.depth() > 0 && self.points.get(&above) == Some(&true));
        if is_served || self.translate(path).is_some() {
            Access::Stop
        } else if self.points.contains_key(path) {
            Access::Pass
        } else {
            Access::Read
        }
    }

    fn resolve(&self, text: &[u8]) -> NodePath {
        self.fs.resolve(text, |path| self.access(path))
    }

    /// The probes name paths from the top of the namespace, and the mount table from
    /// the root of the process that it was read through.
    fn below_own_root(&self, path: NodePath) -> NodePath {
        let root = self
            .fs
            .task()
            .link("root")
            .ok()
            .filter(|_| self.fs.way_in.is_some());
        root.and_then(|root| path.below(&root)).unwrap_or(path)
    }
}

impl LinuxHost {
    /// The canonical form of a path that the operator gave. No pod's mount is touched.
    pub fn canonical_path(&self, path: &Path) -> NodePath {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let text = path.as_os_str().as_bytes();
        let views = [NodeFs::own(), self.fs()].map(|fs| View::read(self, fs));
        let translated = views
            .iter()
            .find_map(|view| view.translate(&view.resolve(text)));
        translated.unwrap_or_else(|| views[1].resolve(text))
    }
}

/// A container unmounts its old root as it starts. To read its mounts for that would
/// keep podhold waiting for the kernel's mount lock, just when a node is at its busiest.
fn concerns_only(caller: &Actor, path: &NodePath) -> bool {
    let container = caller
        .cgroup
        .as_ref()
        .and_then(|owner| owner.container.as_ref());
    container.is_some_and(|id| {
        path.depth() == 0 || path.components().any(|name| name == id.as_str().as_bytes())
    })
}

pub struct Views {
    node: Arc<LinuxHost>,
    cache: HashMap<NamespaceId, Arc<View>>,
}

impl Views {
    pub fn new(node: Arc<LinuxHost>) -> Self {
        Self {
            node,
            cache: HashMap::new(),
        }
    }

    pub fn expire(&mut self) {
        self.cache.retain(|_, view| view.read_at.elapsed() < KEPT);
    }

    /// The caller's view: as it was if that has the path, and otherwise as it is.
    fn view_for(
        &mut self,
        path: &NodePath,
        namespace: NamespaceId,
        caller: &Actor,
    ) -> Option<Arc<View>> {
        let cached = self.cache.get(&namespace).cloned();
        if cached
            .as_ref()
            .is_some_and(|view| view.translate(path).is_some() || view.read_at.elapsed() < FRESH)
        {
            return cached;
        }
        let mut ways = std::iter::once(self.node.fs())
            .chain(std::iter::once_with(|| NodeFs::of(caller.pid)).flatten());
        let Some(fs) = ways.find(|fs| fs.namespace == namespace) else {
            return cached;
        };
        if self.cache.len() >= MAX_VIEWS {
            self.cache.clear();
        }
        let view = Arc::new(View::read(&self.node, fs));
        self.cache.insert(namespace, Arc::clone(&view));
        Some(view)
    }

    /// `None` for a path that only looks like the node's: a container can make any
    /// directory in its own namespace.
    pub fn place(
        &mut self,
        path: NodePath,
        namespace: NamespaceId,
        caller: &Actor,
        follows_symlinks: bool,
    ) -> Option<NodePath> {
        static SYMLINKS: BoundedWorkers = BoundedWorkers::new();
        let is_of_node = namespace == self.node.fs().namespace;
        let may_be_trusted = is_of_node || caller.cgroup.is_none();
        let mut links = self.node.links.iter().filter(|_| may_be_trusted);
        let mut path = links
            .find_map(|(link, target)| path.rebased(link, target))
            .unwrap_or(path);
        if is_of_node
            && TracedRoots::of(&self.node)
                .iter()
                .any(|root| path.is_within(root))
        {
            return Some(path);
        }
        if !is_of_node && concerns_only(caller, &path) {
            return None;
        }
        if let Some(view) = self.view_for(&path, namespace, caller) {
            path = view.below_own_root(path);
            if follows_symlinks && may_be_trusted && view.translate(&path).is_none() {
                let (view, text) = (Arc::clone(&view), path.clone());
                let resolved =
                    SYMLINKS.start(SYMLINK_DEADLINE, move || view.resolve(text.as_bytes()));
                path = resolved.wait().unwrap_or(path);
            }
            if let Some(translated) = view.translate(&path) {
                return Some(translated);
            }
        }
        (may_be_trusted && (is_of_node || !self.is_of_another_node(&path))).then_some(path)
    }

    /// Nodes that share a kernel, as under kind, use the same paths. Their processes
    /// are out of sight or soon gone, so only the pod's UID tells them apart.
    fn is_of_another_node(&self, path: &NodePath) -> bool {
        let roots = &self.node.roots;
        roots
            .place(path)
            .is_some_and(|place| !self.node.fs().exists(&roots.pod(&place.uid)))
    }
}
