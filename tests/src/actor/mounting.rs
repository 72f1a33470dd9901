//! An actor's own mount namespace, and its mounts.

use std::path::Path;

use libc::{CLONE_NEWNS, MS_BIND, MS_PRIVATE, MS_REC, MS_SHARED, MS_SLAVE};
use rustix::io::Errno;

use super::Actor;
use crate::syscall;

/// How a copy of a mount relates to its original.
#[derive(Clone, Copy, Debug)]
pub enum Propagation {
    /// Unmounts travel both ways: Kubernetes' `Bidirectional`.
    Peer,
    /// The copy follows the original: `HostToContainer`.
    Slave,
    /// A slave that can have slaves of its own.
    SharedSlave,
    /// The two are unrelated: `None`.
    Private,
}

impl Actor {
    /// Moves the calling thread to a copy of its mount namespace.
    pub fn copy_mount_namespace(&mut self, propagation: Propagation) {
        self.must(syscall!(SYS_unshare, CLONE_NEWNS));
        self.set_propagation(Path::new("/"), propagation);
    }

    /// Joins the mount namespace that `other`'s main thread is in.
    pub fn join_mount_namespace(&mut self, other: &Self) {
        let namespace = self.open(format!("/proc/{}/ns/mnt", other.pid()));
        self.must(syscall!(SYS_setns, namespace, CLONE_NEWNS));
        self.close(namespace);
    }

    /// Applies to the mount at `path`, a fresh copy, and to every mount under it.
    pub fn set_propagation(&mut self, path: &Path, propagation: Propagation) {
        let changes: &[u64] = match propagation {
            Propagation::Peer => &[],
            Propagation::Slave => &[MS_SLAVE],
            Propagation::SharedSlave => &[MS_SLAVE, MS_SHARED],
            Propagation::Private => &[MS_PRIVATE],
        };
        for change in changes {
            self.must(syscall!(SYS_mount, 0, path, 0, change | MS_REC, 0));
        }
    }

    #[track_caller]
    pub fn mount_tmpfs(&mut self, target: &Path) {
        self.must(syscall!(SYS_mount, "tmpfs", target, "tmpfs", 0, 0));
    }

    /// Binds `source` and the mounts under it.
    #[track_caller]
    pub fn bind(&mut self, source: &Path, target: &Path) {
        self.must(syscall!(SYS_mount, source, target, 0, MS_BIND | MS_REC, 0));
    }

    pub fn unmount(&mut self, path: impl AsRef<Path>) -> Result<(), Errno> {
        self.call(syscall!(SYS_umount2, &path, 0)).map(drop)
    }
}
