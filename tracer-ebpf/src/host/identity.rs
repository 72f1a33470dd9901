//! Whose a process is, judged by what it cannot choose for itself.

use std::os::fd::{AsRawFd, OwnedFd};

use tracer_core::model::Pid;

use super::procfs::{self, Task};

/// The process that listens on a unix socket.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// `None` if it is outside podhold's pid namespace.
    pub pid: Option<Pid>,
    pub is_root: bool,
}

/// Whether root runs it as part of the node: in no pod and no user namespace.
///
/// A mount or pid namespace of its own is no objection, as kubelet has those under Talos and
/// kind. A whole node can run inside a pod, so the pod that init is in counts as the node.
pub fn is_root_on_host(pid: Pid) -> bool {
    let task = Task::process(pid);
    let pod_of = |task: &Task| Some(task.cgroups().ok()?.owner().map(|owner| owner.uid));
    let is_on_host = match pod_of(&task) {
        Some(None) => true,
        Some(pod) => pod_of(&Task::process(Pid::INIT)) == Some(pod),
        None => false,
    };
    is_on_host && is_root(&task) && task.namespace("user") == Task::own().namespace("user")
}

/// The real id counts too, since anybody can start a set-user-ID program under any name.
pub fn is_root(task: &Task) -> bool {
    let Ok(status) = task.read_whole("status") else {
        return false;
    };
    let ids = procfs::numbers_of(&status, "Uid");
    !ids.is_empty() && ids.iter().all(|id| *id == 0)
}

/// rustix's own call cannot return the pid 0 of a process in another namespace.
pub fn peer(stream: &OwnedFd) -> Option<Peer> {
    let mut credentials = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of_val(&credentials) as libc::socklen_t;
    // SAFETY: the descriptor is open, and `len` is the size of the buffer.
    let result = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut credentials).cast(),
            &mut len,
        )
    };
    (result == 0).then(|| Peer {
        pid: (credentials.pid > 0).then_some(Pid(credentials.pid as u32)),
        is_root: credentials.uid == 0,
    })
}
