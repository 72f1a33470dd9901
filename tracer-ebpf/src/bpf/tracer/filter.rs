//! Telling the probes which directories matter, and keeping that true.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, MapData};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use tracer_core::model::{NodePath, PodUid};

use crate::abi::{PREFIX_LEN, ROOT_COUNT, Roots};
use crate::bpf::loader::{LoadError, Object};
use crate::host::discovery::LinuxHost;
use crate::host::fs::{Identity, NodeFs};
use crate::host::paths::{TracedRoots, View};

const PODS: usize = 0;

/// The maps by which the probes tell a pod's path from any other.
pub struct Filter {
    /// What each root was when the probes noted it, and its watch.
    known: [Option<(Identity, i32)>; ROOT_COUNT],
    inodes: Array<MapData, Roots>,
    prefixes: LpmTrie<MapData, [u8; PREFIX_LEN], u8>,
    uid_map: HashMap<MapData, u64, u8>,
    pub uids: LocalPods,
    /// A watch keeps an inode at its address, and unlike a descriptor holds no mount.
    pub watches: OwnedFd,
}

/// The starts of the UIDs in kubelet's directory. Other kubelets can share the kernel.
#[derive(Clone, Default)]
pub struct LocalPods(Arc<Mutex<BTreeSet<u64>>>);

impl LocalPods {
    fn keys(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn may_have(&self, uid: &PodUid) -> bool {
        uid_key(uid.as_str().as_bytes()).is_none_or(|key| self.keys().contains(&key))
    }
}

fn failed(error: impl std::error::Error + 'static) -> LoadError {
    LoadError::during("set the probes' filter", error)
}

fn uid_key(name: &[u8]) -> Option<u64> {
    name.first_chunk().copied().map(u64::from_le_bytes)
}

impl Filter {
    /// It lets nothing through until it has been refreshed.
    pub fn new(object: &mut Object) -> Result<Self, LoadError> {
        Ok(Self {
            known: [None; ROOT_COUNT],
            inodes: object.take_map(".bss.roots")?,
            prefixes: object.take_map("PREFIXES")?,
            uid_map: object.take_map("POD_UIDS")?,
            uids: LocalPods::default(),
            watches: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(failed)?,
        })
    }

    /// Catches up with roots that have appeared or been replaced, and pods that have gone.
    /// A root is learnt from the probe on open, so `attach` is called first.
    pub fn refresh(&mut self, node: &LinuxHost, attach: impl Fn()) -> Result<(), LoadError> {
        let fs = node.fs();
        if !fs.is_reachable() {
            return Ok(());
        }
        let mut has_changed = false;
        for (index, root) in TracedRoots::of(node).slots().iter().enumerate() {
            let present = root
                .as_ref()
                .and_then(|root| Some((root, fs.identity(root).ok()?)));
            if present.map(|(_, identity)| identity)
                != self.known[index].map(|(identity, _)| identity)
            {
                attach();
                self.learn(&fs, index, present)?;
                has_changed = true;
            }
        }
        if has_changed {
            self.add_prefixes(node, &fs);
        }
        // The survey reports a failure, and the filter keeps the pods that it had.
        let Ok(pods) = fs.list(&node.roots.pods()) else {
            return Ok(());
        };
        let uids: BTreeSet<u64> = pods.iter().filter_map(|name| uid_key(name)).collect();
        // These only widen the filter, so a full map loses no call that uses kubelet's own path.
        let mut known = self.uids.keys();
        for gone in known.difference(&uids) {
            let _ = self.uid_map.remove(gone);
        }
        for new in uids.difference(&known) {
            let _ = self.uid_map.insert(new, 0, 0);
        }
        *known = uids;
        Ok(())
    }

    /// Opens the directory while the probe on that open waits to note its inode.
    fn learn(
        &mut self,
        fs: &NodeFs,
        index: usize,
        root: Option<(&NodePath, Identity)>,
    ) -> Result<(), LoadError> {
        let mut state = self.inodes.get(&0, 0).map_err(failed)?;
        (state.inodes[index], state.superblocks[index]) = (0, 0);
        state.learning_index = index as u32;
        state.learning = 0;
        self.inodes.set(0, state, 0).map_err(failed)?;
        if let Some((_, watch)) = self.known[index].take() {
            // It has gone by itself if the directory was removed.
            let _ = inotify::remove_watch(&self.watches, watch);
        }
        let Some((path, identity)) = root else {
            return Ok(());
        };
        let events = if index == PODS {
            WatchFlags::CREATE | WatchFlags::DELETE
        } else {
            WatchFlags::DELETE_SELF
        };
        let watch = inotify::add_watch(&self.watches, fs.reach(path), events | WatchFlags::ONLYDIR)
            .map_err(failed)?;
        state.learning = rustix::thread::gettid().as_raw_pid() as u32;
        self.inodes.set(0, state, 0).map_err(failed)?;
        let opened = rustix::fs::open(
            fs.reach(path),
            OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        if self.inodes.get(&0, 0).map_err(failed)?.learning != 0 {
            self.inodes
                .set(
                    0,
                    Roots {
                        learning: 0,
                        ..state
                    },
                    0,
                )
                .map_err(failed)?;
            return Err(opened.map_or_else(failed, |_| LoadError::Silent));
        }
        self.known[index] = Some((identity, watch));
        Ok(())
    }

    fn add_prefixes(&mut self, node: &LinuxHost, fs: &NodeFs) {
        let view = View::read(node, fs.clone());
        let mut paths: Vec<NodePath> = view.aliases.into_iter().map(|(alias, _)| alias).collect();
        paths.push(node.roots.container_logs());
        let links = node.links.iter();
        let linked = links
            .flat_map(|(link, target)| paths.iter().filter_map(|path| path.rebased(target, link)));
        for path in linked.chain(paths.iter().cloned()) {
            let text = [path.as_bytes(), b"/"].concat();
            let len = text.len().min(PREFIX_LEN - 1);
            let mut data = [0; PREFIX_LEN];
            data[..len].copy_from_slice(&text[..len]);
            if let Err(error) = self.prefixes.insert(&Key::new(len as u32 * 8, data), 0, 0) {
                tracing::warn!("failed calls under {path} may go unseen: {error}");
            }
        }
    }

    /// Adds the pods whose directories have just been made. Returns whether any has come or gone.
    pub fn admit_new_pods(&mut self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.watches, &mut buffer);
        let mut has_changed = false;
        while let Ok(event) = events.next() {
            has_changed = true;
            if let Some(key) = event.file_name().and_then(|name| uid_key(name.to_bytes())) {
                self.uids.keys().insert(key);
                let _ = self.uid_map.insert(key, 0, 0);
            }
        }
        has_changed
    }
}
