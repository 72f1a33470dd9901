//! The tracers whose cost is compared. Each is started afresh for every turn.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::node::Node;
use super::process::{Background, Watch};
use crate::command::find_program;
use crate::wait;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracer {
    None,
    /// Programs that do nothing, on the tracepoints that podhold uses.
    Empty,
    /// The daemon, with no teardown under way.
    AtRest,
    Podhold,
    Bpftrace,
    Opensnoop,
}

/// Dropping it detaches the tracer.
pub enum Attached {
    Nothing,
    Links(#[expect(dead_code, reason = "kept to be dropped")] [OwnedFd; 2]),
    Podhold(Watch),
    Peer(Background),
}

impl Tracer {
    pub const ALL: [Self; 6] = [
        Self::None,
        Self::Empty,
        Self::AtRest,
        Self::Podhold,
        Self::Bpftrace,
        Self::Opensnoop,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "untraced",
            Self::Empty => "empty probes",
            Self::AtRest => "podhold daemon, at rest",
            Self::Podhold => "podhold, tracing",
            Self::Bpftrace => "bpftrace, prefix filter",
            Self::Opensnoop => "opensnoop",
        }
    }

    pub fn attach(self, node: &Node) -> Result<Attached> {
        match self {
            Self::None => Ok(Attached::Nothing),
            Self::Empty => Ok(Attached::Links([
                attach_empty(c"sys_enter")?,
                attach_empty(c"sys_exit")?,
            ])),
            Self::AtRest => {
                let daemon = node.start_daemon(&mut node.daemon())?;
                wait::until("the daemon to rest", Duration::from_secs(30), || {
                    ensure!(!daemon.hooks_system_calls(), "it is tracing");
                    Ok(())
                })?;
                Ok(Attached::Peer(daemon))
            }
            Self::Podhold => Watch::start(node.podhold()).map(Attached::Podhold),
            Self::Bpftrace => start_peer("bpftrace", &["-e", PREFIX_FILTER]),
            Self::Opensnoop => start_peer("opensnoop", &[]),
        }
    }
}

impl Attached {
    pub fn process(&self) -> Option<&Background> {
        match self {
            Self::Nothing | Self::Links(_) => None,
            Self::Podhold(watch) => Some(&watch.process),
            Self::Peer(process) => Some(process),
        }
    }
}

/// The least that gives the opens of pod paths with their results.
const PREFIX_FILTER: &str = r#"
tracepoint:syscalls:sys_enter_openat /strncmp(str(args->filename), "/var/lib/kubelet/pods/", 22) == 0/
{ @path[tid] = args->filename; }
tracepoint:syscalls:sys_exit_openat /@path[tid]/
{ printf("%s %d\n", str(@path[tid]), args->ret); delete(@path[tid]); }"#;

fn start_peer(name: &str, arguments: &[&str]) -> Result<Attached> {
    let mut command = Command::new(find_program(name).context("a peer is not installed")?);
    command
        .args(arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let peer = Background::start(&mut command)?;
    wait::until(name, Duration::from_secs(30), || {
        ensure!(peer.has_loaded_a_program(), "it has loaded no program");
        Ok(())
    })?;
    // Its other programs and their attachment follow.
    thread::sleep(Duration::from_millis(500));
    Ok(Attached::Peer(peer))
}

fn attach_empty(tracepoint: &CStr) -> io::Result<OwnedFd> {
    const PROG_LOAD: u32 = 5;
    const RAW_TRACEPOINT_OPEN: u32 = 17;
    const RAW_TRACEPOINT: u64 = 17;
    /// `r0 = 0; exit`.
    const INSTRUCTIONS: [u64; 2] = [0xb7, 0x95];
    let program = bpf(
        PROG_LOAD,
        &[
            RAW_TRACEPOINT | (INSTRUCTIONS.len() as u64) << 32,
            INSTRUCTIONS.as_ptr() as u64,
            c"Dual MIT/GPL".as_ptr() as u64,
        ],
    )?;
    bpf(
        RAW_TRACEPOINT_OPEN,
        &[tracepoint.as_ptr() as u64, program.as_raw_fd() as u64],
    )
}

/// For the commands that only read their attributes, and return a descriptor.
fn bpf(command: u32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads that many bytes, and checks the addresses in them.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            attributes.as_ptr(),
            size_of_val(attributes),
        )
    };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}
