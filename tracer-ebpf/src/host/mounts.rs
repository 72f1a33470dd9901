//! The mount table of kubelet's namespace.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use tracer_core::model::NodePath;
use tracer_core::node::layout::{NodeFiles, ReadFailures, Subject};
use tracer_core::node::mount::MountTable;

use super::discovery::LinuxHost;
use super::fs::NodeFs;
use super::mount_changes::is_touched;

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
    pub fn read(node: &LinuxHost, failures: &ReadFailures) -> Self {
        let fs = node.fs();
        // Opened first, so that it knows of every later change.
        let mountinfo = File::open(fs.task().path("mountinfo")).ok();
        let mounts = node.read_mounts(&fs);
        if let Err(error) = &mounts {
            failures.note(MOUNTS, fs.task(), error);
        }
        Self {
            mounts: mounts.unwrap_or_default(),
            mountinfo,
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
        if is_touched(file) {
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
