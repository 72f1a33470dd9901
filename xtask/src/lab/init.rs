//! A lab's process 1. It holds the namespaces, and the kernel kills all the rest when it exits.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{panic, thread};

use anyhow::{Context, Result};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::thread::{
    ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces, unshare_unsafe,
};

use super::cgroups::{Cgroups, Membership};

const PID_FILE: &str = "init.pid";
/// All but the cgroup namespace, which a process takes only after it has joined the cgroups.
const NAMESPACES: UnshareFlags = UnshareFlags::NEWNS
    .union(UnshareFlags::NEWNET)
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWUTS)
    .union(UnshareFlags::NEWIPC);

/// How long a lab lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// Until it is dropped, or this process dies.
    Owner,
    /// Until `cargo xtask lab down`.
    Detached,
}

pub struct Init {
    pid: Pid,
    pidfd: OwnedFd,
}

impl Init {
    /// Starts process 1 in new namespaces. With [`Lifetime::Owner`], it exits when the returned
    /// child's standard input is closed.
    pub fn start(state: &Path, cgroups: &Cgroups, lifetime: Lifetime) -> Result<Child> {
        // With SIGCHLD ignored the kernel reaps orphans, so any idle program will do.
        let mut command = Command::new("env");
        command.arg("--ignore-signal=CHLD");
        match lifetime {
            Lifetime::Owner => command.arg("cat").stdin(Stdio::piped()),
            Lifetime::Detached => command.args(["sleep", "infinity"]).stdin(Stdio::null()),
        };
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .current_dir("/")
            .process_group(0);

        let (roots, leaves) = (cgroups.open_roots()?, cgroups.open_leaves()?);
        // SAFETY: the closure only makes system calls, and it unshares no descriptor table.
        unsafe {
            command.pre_exec(move || {
                roots.join()?;
                unshare_unsafe(UnshareFlags::NEWCGROUP)?;
                leaves.join()
            });
        }
        let child = on_disposable_thread(|| {
            // SAFETY: the descriptor table stays shared.
            unsafe { unshare_unsafe(NAMESPACES) }?;
            // Nothing that the lab mounts may reach the machine.
            mount_change(
                "/",
                MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
            )?;
            Ok(command.spawn()?)
        })
        .context("cannot create the lab's namespaces")?;
        fs::write(state.join(PID_FILE), child.id().to_string())?;
        Ok(child)
    }

    /// The process 1 of the lab in `state`, if it still runs.
    pub fn find(state: &Path, cgroups: &Cgroups) -> Option<Self> {
        let raw = fs::read_to_string(state.join(PID_FILE))
            .ok()?
            .parse()
            .ok()?;
        let pid = Pid::from_raw(raw)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        // The number may have passed to a stranger.
        cgroups.hold(raw).then_some(Self { pid, pidfd })
    }

    /// Spawns `command` in the namespaces and in `cgroups`.
    pub fn spawn(&self, mut command: Command, cgroups: Membership) -> Result<Child> {
        let pidfd = self.pidfd.try_clone()?;
        // SAFETY: the closure only makes system calls.
        unsafe {
            command.pre_exec(move || {
                cgroups.join()?;
                Ok(move_into_thread_name_spaces(
                    pidfd.as_fd(),
                    ThreadNameSpaceType::CONTROL_GROUP,
                )?)
            });
        }
        on_disposable_thread(|| {
            let namespaces = ThreadNameSpaceType::from_bits_retain(NAMESPACES.bits());
            move_into_thread_name_spaces(self.pidfd.as_fd(), namespaces)?;
            Ok(command.spawn()?)
        })
    }

    /// The lab's mount table.
    pub fn mountinfo(&self) -> Result<String> {
        let table = fs::read(format!("/proc/{}/mountinfo", self.pid.as_raw_nonzero()))?;
        Ok(String::from_utf8_lossy(&table).into_owned())
    }

    /// The way to the lab's root directory from outside.
    pub fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.pid.as_raw_nonzero()).into()
    }

    pub fn kill(&self) -> Result<()> {
        match pidfd_send_signal(&self.pidfd, Signal::KILL) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
            Err(error) => Err(error).context("cannot kill the lab's process 1"),
        }
    }
}

/// Runs `work` on a thread that may change its namespaces without affecting any other.
fn on_disposable_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            // SAFETY: this unshares the root and working directories, not the descriptor table.
            unsafe { unshare_unsafe(UnshareFlags::FS) }?;
            work()
        });
        thread
            .join()
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
