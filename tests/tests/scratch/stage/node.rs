//! A scratch tree with a kubelet root in it, which only the test's own thread and children see.

use std::any::Any;
use std::fs;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use podhold_tests::{Actor, syscall};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Pod, Podhold, mounts, random_hex, random_uid};

/// Every podhold's probes see every test's calls, so a flood would cost the others events.
static KERNEL: RwLock<()> = RwLock::new(());

/// Make it first: it must be dropped last, and it gives the thread its namespace.
pub struct Node {
    pub scratch: PathBuf,
    pub root: PathBuf,
    pub logs: PathBuf,
    pub podhold: Podhold,
    _turn: Box<dyn Any>,
}

impl Node {
    pub fn new() -> Self {
        Self::with_turn(Box::new(
            KERNEL.read().unwrap_or_else(PoisonError::into_inner),
        ))
    }

    /// For a test that floods the kernel with calls: no other runs meanwhile.
    pub fn alone() -> Self {
        Self::with_turn(Box::new(
            KERNEL.write().unwrap_or_else(PoisonError::into_inner),
        ))
    }

    /// For a test that waits for minutes and needs no traced call, so that it holds up no other.
    pub fn apart() -> Self {
        Self::with_turn(Box::new(()))
    }

    fn with_turn(turn: Box<dyn Any>) -> Self {
        isolate_thread();
        let temporary = std::env::temp_dir().canonicalize().unwrap();
        let scratch = mounts::tmpfs(temporary.join(format!("podhold-test-{}", random_hex(12))));
        // As on a real node, where `/` is shared.
        mount_change(&scratch, MountPropagationFlags::SHARED).unwrap();
        let root = scratch.join("kubelet");
        make_dir(root.join("pods"));
        let logs = make_dir(scratch.join("log/pods"));
        let mut podhold = Podhold::default();
        podhold.set("--kubelet-root", &root);
        podhold.set("--pod-logs", &logs);
        Self {
            scratch,
            root,
            logs,
            podhold,
            _turn: turn,
        }
    }

    /// A pod that has run a container. It counts as being torn down until it is given a process.
    pub fn pod(&self, name: &str) -> Pod {
        Pod::new(self, &random_uid(), "shop", name).having_run()
    }

    /// Makes a directory outside the kubelet root.
    pub fn outside(&self, name: &str) -> PathBuf {
        make_dir(self.scratch.join(name))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let removed = unmount(&self.scratch, UnmountFlags::DETACH)
            .map_err(Into::into)
            .and_then(|()| fs::remove_dir(&self.scratch));
        if let Err(error) = removed {
            eprintln!("{} is left behind: {error}", self.scratch.display());
        }
    }
}

fn isolate_thread() {
    // With a shared descriptor table, a child of another test would hold this test's files between
    // its fork and its exec.
    // SAFETY: the thread has opened nothing yet, and what it opens from here on is used only by
    // itself and by the threads that it starts, which share its table.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FILES) }
        .expect("these tests need root; `cargo xtask test` sees to that");
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .unwrap();
    // Keeps podhold's defaults away from a real runtime, service account or kubelet.
    for real in ["/run", "/var/lib/kubelet"] {
        if Path::new(real).exists() {
            mounts::tmpfs(real);
        }
    }
}

#[track_caller]
pub fn make_dir(path: impl AsRef<Path>) -> PathBuf {
    fs::create_dir_all(&path).unwrap();
    path.as_ref().into()
}

/// Writes a file, and makes the directories above it.
#[track_caller]
pub fn make_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = path.as_ref();
    make_dir(path.parent().unwrap());
    fs::write(path, contents).unwrap();
    path.into()
}

/// Has `actor` make and open a directory under `top` that no single path can name.
pub fn make_dir_beyond_path_max(actor: &mut Actor, top: &Path) -> RawFd {
    let name = "d".repeat(200);
    (0..=libc::PATH_MAX as usize / name.len()).fold(actor.open(top), |parent, _| {
        actor.must(syscall!(SYS_mkdirat, parent, &name, 0o755));
        let child = actor.must(syscall!(SYS_openat, parent, &name, libc::O_RDONLY));
        actor.close(parent);
        child
    })
}
