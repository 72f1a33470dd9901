//! Turning a finished path call into an event, if it concerns a pod.

use aya_ebpf::helpers::bpf_probe_read_user;

use super::filter::{self, Match};
use super::ring::{self, Priority};
use super::{cgroup, process};
use crate::abi::{EventKind, Field, Loss, PathArgument, ROOT_COUNT, Syscall};
use crate::kernel::{Address, Path, Task};
use crate::log;
use crate::scratch::{AGAIN, Scratch, scratch};
use crate::walk::{self, roots};

const AT_FDCWD: i32 = -100;
const AT_REMOVEDIR: u64 = 0x200;
const RESOLVE_IN_ROOT: u64 = 0x10;
const OPEN_HOW_RESOLVE: u64 = 16;
const ENOENT: i32 = 2;
const ENOTDIR: i32 = 20;
const EISDIR: i32 = 21;
const ENOTEMPTY: i32 = 39;

#[inline(always)]
fn is_loader() -> bool {
    roots().own_process == ring::current_process()
}

/// Takes the file for a root, if it is the loader that has opened it.
#[cold]
#[inline(never)]
fn learn_root(file: Address) {
    let roots = roots();
    if Task::current().visible_thread_id() == roots.learning {
        let index = roots.learning_index as usize % ROOT_COUNT;
        roots.inodes[index] = file.get(Field::FileInode);
        roots.superblocks[index] = Path::of_file(file).mount.get(Field::MountSuper);
        roots.own_process = ring::current_process();
        roots.learning = 0;
    }
}

#[inline(always)]
fn locate(slot: u32, path: Path) {
    if walk::locate(slot, path.mount.0, path.dentry.0) == AGAIN {
        ring::count(Loss::PathTooDeep);
    }
}

#[inline(always)]
fn begin(scratch: &mut Scratch, kind: EventKind, began: u64, result: i32) {
    scratch.len = 0;
    scratch.event.reset(kind);
    scratch.event.began = began;
    scratch.event.value = result;
}

#[inline(always)]
fn finish(slot: u32, scratch: &mut Scratch, priority: Priority) {
    let task = Task::current();
    scratch.event.describe(task);
    cgroup::push_pod_cgroup(slot, task.0.0);
    ring::send(scratch, priority);
}

/// Nearly every open on a node ends here, so this needs no scratch and reads little.
#[inline(always)]
pub fn may_be_of_a_pod(fd: u32) -> bool {
    let file = Task::current().new_file(fd);
    if file.is_null() {
        core::hint::cold_path();
        log::closed_at_once(Task::current().0.0);
        return false;
    }
    if roots().learning != 0 {
        learn_root(file);
    }
    walk::may_reach_a_root(file) && !is_loader()
}

/// A successful open is placed by the file that it gave, so symlinks don't matter.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn opened(slot: u32, began: u64, fd: i32) -> u32 {
    let file = Task::current().new_file(fd as u32);
    if file.is_null() {
        return log::closed_at_once(Task::current().0.0);
    }
    let scratch = scratch!(slot);
    let path = Path::of_file(file);
    locate(slot, path);
    if scratch.walk.root == 0 {
        return 0;
    }
    begin(scratch, EventKind::Open, began, fd);
    walk::push_names(slot);
    scratch.event.path.root = scratch.walk.root;
    scratch.event.path.base = scratch.span_from(0);
    scratch.event.mount_id = path.mount.get(Field::MountId);
    process::remember_descriptor(fd as u32);
    finish(slot, scratch, Priority::Open);
    0
}

/// A path as a call takes it.
#[derive(Clone, Copy)]
struct Spelled {
    dirfd: i32,
    text: u64,
}

/// Locates the directory that a path starts from, and tells whether the path may be a pod's.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn examine(
    slot: u32,
    dirfd: i32,
    text: u64,
    dirfd_is_root: u32,
    is_removal: u32,
) -> u32 {
    let scratch = scratch!(slot);
    let Some(is_absolute) = filter::read_prefix(scratch, text) else {
        return Match::Unreadable as u32;
    };
    let task = Task::current();
    locate(
        slot,
        if is_absolute && dirfd_is_root == 0 {
            task.fs_path(Field::FsRoot)
        } else if dirfd == AT_FDCWD {
            task.fs_path(Field::FsCwd)
        } else {
            Path::of_file(task.file(dirfd as u32))
        },
    );
    if scratch.walk.root != 0 {
        return Match::Yes as u32;
    }
    filter::match_prefix(slot, is_removal)
}

/// Appends the path that was last examined.
#[inline(always)]
fn push(slot: u32, scratch: &mut Scratch, text: u64) -> PathArgument {
    let start = scratch.len;
    walk::push_names(slot);
    let base = scratch.span_from(start);
    let start = scratch.len;
    scratch.push_user_text(text);
    PathArgument {
        base,
        text: scratch.span_from(start),
        root: scratch.walk.root,
    }
}

#[inline(always)]
fn priority(kind: EventKind, result: i32) -> Priority {
    let is_routine = matches!(-result, 0 | ENOENT | ENOTDIR | EISDIR | ENOTEMPTY);
    match kind {
        EventKind::Open => Priority::Open,
        EventKind::Unlink | EventKind::Rename if is_routine => Priority::FileRemoval,
        EventKind::Rmdir if is_routine => Priority::DirectoryRemoval,
        EventKind::Umount => Priority::Essential,
        _ => Priority::DirectoryRemoval,
    }
}

/// Every other call is placed by its directory and its text.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn by_text(slot: u32, syscall: u32, began: u64, result: i32) -> u32 {
    if is_loader() {
        return 0;
    }
    let scratch = scratch!(slot);
    let [first, second, third, _] = scratch.trace.arguments;
    let is = |wanted: Syscall| syscall == wanted as u32;

    let takes_dirfd = is(Syscall::OpenAt)
        || is(Syscall::OpenAt2)
        || is(Syscall::UnlinkAt)
        || is(Syscall::RenameAt);
    let path = Spelled {
        dirfd: if takes_dirfd { first as i32 } else { AT_FDCWD },
        text: if takes_dirfd { second } else { first },
    };
    if is(Syscall::Rename) || is(Syscall::RenameAt) {
        if !takes_dirfd {
            scratch.trace.arguments[2] = AT_FDCWD as u64;
            scratch.trace.arguments[3] = second;
        }
        return renamed(slot, path.dirfd, path.text, began, result);
    }
    let kind = if is(Syscall::Umount) {
        EventKind::Umount
    } else if is(Syscall::Rmdir) || (is(Syscall::UnlinkAt) && third & AT_REMOVEDIR != 0) {
        EventKind::Rmdir
    } else if is(Syscall::Unlink) || is(Syscall::UnlinkAt) {
        EventKind::Unlink
    } else {
        EventKind::Open
    };
    let dirfd_is_root = is(Syscall::OpenAt2) && {
        // SAFETY: the helper checks the address.
        let resolve = unsafe { bpf_probe_read_user((third + OPEN_HOW_RESOLVE) as *const u64) };
        resolve.is_ok_and(|resolve| resolve & RESOLVE_IN_ROOT != 0)
    };

    let is_removal = kind == EventKind::Rmdir;
    let found = examine(
        slot,
        path.dirfd,
        path.text,
        dirfd_is_root.into(),
        is_removal.into(),
    );
    if found == Match::Unreadable as u32 {
        return log::unreadable_path(Task::current().0.0);
    }
    // Only user space can follow a symlink in an umount's path, and umounts are rare.
    if found == Match::No as u32 && kind != EventKind::Umount {
        return 0;
    }
    begin(scratch, kind, began, result);
    scratch.event.path = push(slot, scratch, path.text);
    if kind == EventKind::Umount && result == 0 {
        process::await_umount();
    }
    finish(slot, scratch, priority(kind, result));
    0
}

/// A rename is sent if either end may be a pod's. Its target is in the last two arguments.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn renamed(slot: u32, dirfd: i32, text: u64, began: u64, result: i32) -> u32 {
    let scratch = scratch!(slot);
    let target = Spelled {
        dirfd: scratch.trace.arguments[2] as i32,
        text: scratch.trace.arguments[3],
    };
    let to = examine(slot, target.dirfd, target.text, 0, 0);
    let from = examine(slot, dirfd, text, 0, 0);
    if from == Match::Unreadable as u32 || to == Match::Unreadable as u32 {
        return log::unreadable_path(Task::current().0.0);
    }
    if from == Match::No as u32 && to == Match::No as u32 {
        return 0;
    }
    begin(scratch, EventKind::Rename, began, result);
    scratch.event.path = push(slot, scratch, text);
    examine(slot, target.dirfd, target.text, 0, 0);
    scratch.event.target = push(slot, scratch, target.text);
    finish(slot, scratch, priority(EventKind::Rename, result));
    0
}
