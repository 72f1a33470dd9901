//! The mount table of kubelet's namespace.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, Timespec};
use tracer_core::model::NodePath;
use tracer_core::node::layout::{NodeFiles, ReadFailures, Subject};
use tracer_core::node::mount::{MountTable, parse_mountinfo};

use super::fs::NodeFs;

pub const MOUNTS: Subject = Subject::Essential("the node's mounts");

/// kubelet's namespace, with its mounts as the survey found them.
pub struct NodeMounts {
    pub fs: NodeFs,
    pub mounts: MountTable,
    /// Polling it tells whether they have changed since.
    mountinfo: Option<File>,
    has_changed: std::cell::Cell<bool>,
}

impl NodeMounts {
    pub fn read(fs: NodeFs, failures: &ReadFailures) -> Self {
        let mut text = Vec::new();
        let file = File::open(fs.task().path("mountinfo"))
            .and_then(|mut file| file.read_to_end(&mut text).map(|_| file));
        if let Err(error) = &file {
            failures.note(MOUNTS, fs.task(), error);
        }
        Self {
            mounts: parse_mountinfo(&text, fs.namespace).into_iter().collect(),
            mountinfo: file.ok(),
            has_changed: false.into(),
            fs,
        }
    }

    pub fn resolve_locally(&self, path: &NodePath) -> NodePath {
        self.fs.resolve_locally(&self.mounts, path)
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

impl NodeFiles for NodeMounts {
    fn list(&self, directory: &NodePath) -> io::Result<Vec<Vec<u8>>> {
        self.fs.list(directory)
    }

    fn read(&self, file: &NodePath) -> io::Result<Vec<u8>> {
        self.fs.read(file)
    }

    fn is_mount_point(&self, path: &NodePath) -> bool {
        self.mounts.has_point(self.fs.namespace, path)
    }

    fn has_mandatory_sharing(&self) -> bool {
        false
    }
}
