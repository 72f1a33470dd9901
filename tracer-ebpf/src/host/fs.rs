//! The file system as one mount namespace has it.

use std::fs;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tracer_core::model::{NodePath, Pid};
use tracer_core::node::mount::{Mount, MountTable, NamespaceId, read_mountinfo};

use crate::host::procfs::{Task, as_path};

/// The kernel's own limit.
const MAX_SYMLINKS: usize = 40;
/// Far above any file of kubelet's or the runtime's that podhold reads.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// It keeps nothing open, so it keeps no namespace alive.
#[derive(Clone, Debug)]
pub struct NodeFs {
    /// The process through which it is reached, unless it is podhold's own.
    pub way_in: Option<Pid>,
    pub namespace: NamespaceId,
}

/// What [`NodeFs::resolve`] may do with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It is known to be no symlink.
    Pass,
    /// Neither it nor anything under it may be touched.
    Stop,
}

/// What tells one directory from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity(u64, u64);

impl NodeFs {
    pub fn own() -> Self {
        Self {
            way_in: None,
            namespace: Task::own().mount_namespace().unwrap_or_default(),
        }
    }

    pub fn of(pid: Pid) -> Option<Self> {
        let (own, namespace) = (Self::own(), Task::process(pid).mount_namespace()?);
        Some(if namespace == own.namespace {
            own
        } else {
            Self {
                way_in: Some(pid),
                namespace,
            }
        })
    }

    pub fn task(&self) -> Task {
        self.way_in.map_or_else(Task::own, Task::process)
    }

    /// Whether its process is still there, and still in the namespace.
    pub fn is_reachable(&self) -> bool {
        self.task().mount_namespace() == Some(self.namespace)
    }

    /// How podhold gets at a path. An absolute symlink in it would lead back out of
    /// the namespace, so it must have been [resolved](Self::resolve).
    pub fn reach(&self, path: &NodePath) -> PathBuf {
        let base = self
            .way_in
            .map_or_else(String::new, |pid| format!("/proc/{pid}/root"));
        as_path(&[base.as_bytes(), path.as_bytes()].concat()).to_owned()
    }

    /// Its mounts. It shares with `earlier` those that have not changed.
    pub fn mounts(&self, earlier: &MountTable) -> io::Result<MountTable> {
        let mut mounts = Vec::new();
        Self::visit_mounts(&self.task(), self.namespace, |mount| {
            mounts.push(earlier.share(mount))
        })?;
        Ok(earlier.updated(mounts))
    }

    pub fn visit_mounts(
        task: &Task,
        namespace: NamespaceId,
        visit: impl FnMut(Mount),
    ) -> io::Result<()> {
        let file = fs::File::open(task.path("mountinfo"));
        match file.and_then(|file| read_mountinfo(BufReader::new(file), namespace, visit)) {
            // A task that is exiting has left its namespace.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ESRCH)) => {
                Err(io::ErrorKind::NotFound.into())
            }
            result => result,
        }
    }

    /// Follows symlinks name by name, as far as `access` allows, and takes the rest as it is.
    pub fn resolve(&self, text: &[u8], access: impl Fn(&NodePath) -> Access) -> NodePath {
        let names = |text: &[u8]| -> Vec<Vec<u8>> {
            text.rsplit(|byte| *byte == b'/')
                .map(<[u8]>::to_vec)
                .collect()
        };
        let mut pending = names(text);
        let mut path = NodePath::default();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            let next = path.join(&name);
            let is_name = !matches!(&name[..], b"" | b"." | b"..");
            let may_read = is_name && links < MAX_SYMLINKS && access(&next) == Access::Read;
            match may_read.then(|| fs::read_link(self.reach(&next))) {
                Some(Ok(target)) => {
                    links += 1;
                    if target.is_absolute() {
                        path = NodePath::default();
                    }
                    pending.extend(names(target.as_os_str().as_bytes()));
                }
                _ => path = next,
            }
        }
        path
    }

    /// Follows the symlinks in a path as far as it stays off the mounts that have a server.
    pub fn resolve_locally(&self, mounts: &MountTable, path: &NodePath) -> NodePath {
        self.resolve(path.as_bytes(), |step| {
            match mounts.containing(self.namespace, step) {
                Some(mount) if mount.has_server() => Access::Stop,
                Some(mount) if mount.point == *step => Access::Pass,
                _ => Access::Read,
            }
        })
    }

    /// For the node's own paths, which lead through no pod's mount.
    pub fn canonical(&self, path: impl AsRef<[u8]>) -> NodePath {
        self.resolve(path.as_ref(), |_| Access::Read)
    }

    pub fn identity(&self, directory: &NodePath) -> io::Result<Identity> {
        let metadata = fs::metadata(self.reach(directory))?;
        if metadata.is_dir() {
            Ok(Identity(metadata.dev(), metadata.ino()))
        } else {
            Err(io::ErrorKind::NotADirectory.into())
        }
    }

    pub fn exists(&self, path: &NodePath) -> bool {
        fs::symlink_metadata(self.reach(path)).is_ok()
    }

    /// The names in a directory, without looking at what they are.
    pub fn list(&self, directory: &NodePath) -> io::Result<Vec<Vec<u8>>> {
        let entries = fs::read_dir(self.reach(directory))?;
        entries
            .map(|entry| Ok(entry?.file_name().into_vec()))
            .collect()
    }

    /// Reads a regular file. A container can write to some of them, such as its hosts file.
    pub fn read(&self, path: &NodePath) -> io::Result<Vec<u8>> {
        let irregular = || io::Error::new(io::ErrorKind::InvalidData, "it is not a regular file");
        let explain = |error: io::Error| match error.raw_os_error() {
            Some(libc::ELOOP | libc::ENXIO) => irregular(),
            // A file of a cgroup that has just been removed.
            Some(libc::ENODEV) => io::ErrorKind::NotFound.into(),
            _ => error,
        };
        let mut options = fs::File::options();
        options
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let file = options.open(self.reach(path)).map_err(explain)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(irregular());
        }
        let mut bytes = Vec::with_capacity(metadata.len().min(MAX_FILE_BYTES) as usize + 1);
        file.take(MAX_FILE_BYTES)
            .read_to_end(&mut bytes)
            .map_err(explain)?;
        Ok(bytes)
    }

    /// One of the node's own configuration files, if it can be read.
    pub fn read_text(&self, file: impl AsRef<[u8]>) -> Option<String> {
        String::from_utf8(self.read(&self.canonical(file)).ok()?).ok()
    }

    /// Connects to a unix socket without waiting. `None` means that something listens,
    /// and has a full backlog.
    pub fn connect(&self, socket: &NodePath) -> io::Result<Option<OwnedFd>> {
        // By way of its directory, since an address is limited to 108 bytes.
        let directory = self.reach(&socket.parent().unwrap_or_default());
        let directory = rustix::fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let address = Task::own().path(format!("fd/{}", directory.as_raw_fd()));
        let address = SocketAddrUnix::new(address.join(as_path(socket.file_name())))?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let stream =
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        match rustix::net::connect(&stream, &address) {
            Ok(()) => Ok(Some(stream)),
            Err(rustix::io::Errno::AGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symlinks_are_followed_until_told_to_stop() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/inner")).unwrap();
        symlink("real/inner", top.join("relative")).unwrap();
        symlink(top.join("relative"), top.join("absolute")).unwrap();
        symlink("/etc", top.join("real/inner/trap")).unwrap();
        symlink("loop", top.join("loop")).unwrap();

        let top = NodePath::new(top.as_os_str().as_bytes());
        let fence = top.join("real/inner");
        let resolve = |tail: &str| {
            let access = |path: &NodePath| {
                if path.is_within(&fence) {
                    Access::Stop
                } else {
                    Access::Read
                }
            };
            NodeFs::own().resolve(&[top.as_bytes(), tail.as_bytes()].concat(), access)
        };
        assert_eq!(resolve("/absolute/trap/x"), fence.join("trap/x"));
        assert_eq!(resolve("/absolute/../y"), top.join("real/y"));
        assert_eq!(resolve("//./loop"), top.join("loop"));
    }
}
