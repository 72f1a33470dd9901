//! The state of the whole node that is cheap to read.

pub mod bundles;
mod cgroups;
mod logs;
mod networks;
mod pods;
mod processes;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, Timespec};
use tracer_core::mount::{MountTable, parse_mountinfo};
use tracer_core::observation::{Gap, Survey};
use tracer_core::path::NodePath;

pub use self::bundles::Bundles;
pub use self::cgroups::subtree as cgroup_subtree;
pub use self::processes::Sighting;
use crate::clock;
use crate::node::{Node, NodeFs};

/// kubelet's namespace, with its mounts as the survey found them.
pub struct Surveyed {
    pub fs: NodeFs,
    pub mounts: MountTable,
    /// Polling it tells whether they have changed since.
    mountinfo: Option<File>,
    has_changed: std::cell::Cell<bool>,
    pub gaps: Vec<Gap>,
}

impl Surveyed {
    fn read(fs: NodeFs) -> Self {
        let mut text = Vec::new();
        let file = File::open(fs.task().path("mountinfo"))
            .and_then(|mut file| file.read_to_end(&mut text).map(|_| file));
        let gap = file.as_ref().err().map(|error| Gap::Unread {
            what: "the node's mounts",
            reason: error.to_string(),
        });
        Self {
            mounts: parse_mountinfo(&text, fs.namespace).into_iter().collect(),
            mountinfo: file.ok(),
            has_changed: false.into(),
            gaps: Vec::from_iter(gap),
            fs,
        }
    }

    pub fn is_mount_point(&self, path: &NodePath) -> bool {
        self.mounts.has_point(self.fs.namespace, path)
    }

    /// Whether anything has been mounted or unmounted since.
    pub fn is_outdated(&self) -> bool {
        let Some(file) = &self.mountinfo else {
            return true;
        };
        // A read waits for a mount that is being made.
        let _ = file.read_at(&mut [0], 0);
        let mut poll = [PollFd::new(file, PollFlags::PRI)];
        // The kernel tells of each change only once.
        if rustix::event::poll(&mut poll, Some(&Timespec::default())) != Ok(0) {
            self.has_changed.set(true);
        }
        self.has_changed.get()
    }
}

pub fn read(node: &Node, bundles: &mut Bundles) -> (Survey, Surveyed) {
    let clock = clock();
    let surveyed = Surveyed::read(node.fs());
    let fs = &surveyed.fs;
    // Files come before processes: a pod whose files say that it has run has its
    // sandbox by then, so one that is starting never looks like one that has ended.
    let directories = pods::read(&surveyed, &node.roots);
    let logs = logs::directories(fs, &node.roots);
    let mut containers = bundles.read(node, fs);
    containers.extend(logs::links(fs, &node.roots));
    let networks = networks::read(fs);
    let mut cgroups = cgroups::read(&surveyed, |uid| directories.contains_key(uid));
    let processes = processes::read();
    cgroups::find_hidden_processes(fs, &mut cgroups, &processes);
    let survey = Survey {
        clock,
        namespace: fs.namespace,
        way_in: fs.way_in,
        mounts: surveyed.mounts.clone(),
        kubelet: node.kubelet(),
        directories,
        logs,
        containers,
        networks,
        cgroups,
        processes,
        ..Survey::default()
    };
    (survey, surveyed)
}
