//! Threads that are asleep in a file system call, and the path that each one is on.

use std::fs::File;
use std::os::unix::fs::FileExt;

use tracer_core::model::{Name, NodePath, Op, Pid};
use tracer_core::node::observation::{Kubelet, Plan, RunState, WaitingCall};

use super::jobs::MEMORY_DEADLINE;
use crate::host::deadline::{BoundedWorkers, Job};
use crate::host::discovery::LinuxHost;
use crate::host::procfs::{self, Task};
use crate::host::survey::Processes;

/// Where a thread sleeps while it waits for a file system's server.
const SERVER_WAITS: [&str; 9] = [
    "request_wait_answer",
    "fuse_",
    "rpc_",
    "nfs",
    "cifs_",
    "smb",
    "wait_for_response",
    "ceph_",
    "p9_",
];

/// How a call's first arguments name its file.
enum Arguments {
    Path,
    DirectoryAndPath,
    Descriptor,
}

fn describe(number: libc::c_long) -> Option<(Option<Op>, Arguments)> {
    use Arguments::*;
    Some(match number {
        libc::SYS_umount2 => (Some(Op::Umount), Path),
        libc::SYS_openat | libc::SYS_openat2 => (Some(Op::Open), DirectoryAndPath),
        libc::SYS_unlinkat => (Some(Op::Unlink), DirectoryAndPath),
        libc::SYS_renameat2 => (Some(Op::Rename), DirectoryAndPath),
        libc::SYS_newfstatat
        | libc::SYS_statx
        | libc::SYS_readlinkat
        | libc::SYS_faccessat
        | libc::SYS_faccessat2
        | libc::SYS_mkdirat
        | libc::SYS_fchmodat
        | libc::SYS_fchownat => (None, DirectoryAndPath),
        libc::SYS_statfs | libc::SYS_chdir => (None, Path),
        libc::SYS_getdents64
        | libc::SYS_fstat
        | libc::SYS_fstatfs
        | libc::SYS_read
        | libc::SYS_write
        | libc::SYS_fsync
        | libc::SYS_syncfs => (None, Descriptor),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => (Some(Op::Open), Path),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_unlink | libc::SYS_rmdir => (Some(Op::Unlink), Path),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_renameat => (Some(Op::Rename), DirectoryAndPath),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_stat | libc::SYS_lstat | libc::SYS_readlink | libc::SYS_access => (None, Path),
        _ => return None,
    })
}

/// With no server involved, only kubelet, its children and what is in state D are looked at.
pub fn calls(node: &LinuxHost, processes: &Processes, plan: &Plan) -> Job<Vec<WaitingCall>> {
    static READS: BoundedWorkers = BoundedWorkers::new();
    let (namespace, kubelet) = (node.fs().namespace, node.kubelet());
    let is_kubelet = |pid: Pid| kubelet == Kubelet::Running(pid);
    let candidates = processes.iter().filter(|(pid, process)| {
        let shares_kubelets_paths = process.namespace == Some(namespace) || !process.is_in_pod;
        shares_kubelets_paths
            && (plan.has_served_mounts
                || process.is_uninterruptible
                || is_kubelet(**pid)
                || is_kubelet(process.parent))
    });
    let pids: Vec<Pid> = candidates
        .map(|(pid, _)| *pid)
        .filter(|pid| pid.0 != std::process::id())
        .collect();
    let links = node.links.clone();
    READS.start(MEMORY_DEADLINE, move || {
        let threads = pids.into_iter().flat_map(|pid| {
            Task::process(pid)
                .threads()
                .map(move |(id, task)| (pid, id, task))
        });
        let mut calls: Vec<WaitingCall> = threads
            .filter_map(|(pid, id, task)| waiting_call(pid, id, &task))
            .collect();
        for call in &mut calls {
            if let Some(path) = links
                .iter()
                .find_map(|(link, target)| call.path.rebased(link, target))
            {
                call.path = path;
            }
        }
        calls
    })
}

fn waiting_call(pid: Pid, thread: Pid, task: &Task) -> Option<WaitingCall> {
    let stat = task.stat().filter(|stat| stat.is_asleep)?;
    let waits_in = task.waits_in().unwrap_or_else(|| Name::new("the kernel"));
    let awaits_server = SERVER_WAITS
        .iter()
        .any(|prefix| waits_in.as_str().starts_with(prefix));
    if !awaits_server && stat.state != RunState::Uninterruptible {
        return None;
    }
    let call = String::from_utf8(task.read("syscall").ok()?).ok()?;
    let mut words = call.split_whitespace();
    let (op, arguments) = describe(words.next()?.parse().ok()?)?;
    let mut values = words.map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok());
    let (first, second) = (values.next()??, values.next()??);
    let path = match arguments {
        Arguments::Path => path_at(task, libc::AT_FDCWD, first)?,
        Arguments::DirectoryAndPath => path_at(task, first as i32, second)?,
        Arguments::Descriptor => task.link(format!("fd/{}", first as i32)).ok()?,
    };
    let sleeps = procfs::field(&task.read("status").ok()?, "voluntary_ctxt_switches")?;
    Some(WaitingCall {
        waits_for: None,
        pid,
        thread,
        op,
        path,
        waits_in,
        awaits_server,
        sleeps,
    })
}

fn path_at(task: &Task, directory: i32, address: u64) -> Option<NodePath> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let len = File::open(task.path("mem"))
        .ok()?
        .read_at(&mut buffer, address)
        .ok()?;
    let text = buffer[..len].split(|byte| *byte == 0).next()?;
    let base = match directory {
        _ if text.starts_with(b"/") => NodePath::default(),
        libc::AT_FDCWD => task.link("cwd").ok()?,
        fd => task.link(format!("fd/{fd}")).ok()?,
    };
    Some(base.join(text))
}
