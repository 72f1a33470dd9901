//! The node's processes as a BPF iterator lists them.

use std::io::{BufRead, Read};

use tracer_core::model::Pid;
use tracer_core::node::mount::NamespaceId;
use tracer_core::node::observation::RunState;
use zerocopy::{FromZeros, IntoBytes};

use super::loader::LoadError;
use super::names::comm;
use super::output::{Output, failed};
use crate::abi;
use crate::host::clock::ticks_of;
use crate::host::procfs::Stat;
use crate::host::survey::{CgroupSet, Listed};

const TASK_RUNNING: u32 = 0;
const TASK_INTERRUPTIBLE: u32 = 1;
/// The other bits only qualify a state, and their meaning has changed between releases.
const STATE_BITS: u32 = 0xff;

pub fn list(mut records: Output) -> Result<Vec<Listed>, LoadError> {
    let (mut record, mut processes) = (abi::Process::new_zeroed(), Vec::new());
    while !records.fill_buf().map_err(failed)?.is_empty() {
        records.read_exact(record.as_mut_bytes()).map_err(failed)?;
        processes.extend(decode(&record));
    }
    Ok(processes)
}

/// `None` for a kernel thread.
fn decode(record: &abi::Process) -> Option<Listed> {
    let is_asleep = record.state & STATE_BITS == TASK_INTERRUPTIBLE;
    let is_caught = ![libc::SIG_DFL, libc::SIG_IGN].contains(&(record.sigterm_handler as usize));
    let stat = Stat {
        comm: comm(&record.comm),
        state: RunState::Runnable,
        is_asleep,
        parent: Pid(record.parent),
        flags: record.flags,
        thread_count: record.thread_count,
        start_ticks: ticks_of(record.started),
        pending_signals: record.pending_signals,
        caught_signals: u64::from(is_caught) << (libc::SIGTERM - 1),
    };
    if stat.is_kernel_thread() {
        return None;
    }
    let is_ordinary = (is_asleep || record.state == TASK_RUNNING) && !stat.is_dying();
    Some(Listed {
        pid: Pid(record.pid),
        stat: is_ordinary.then_some(stat),
        cgroups: CgroupSet(record.cgroups),
        namespace: NamespaceId(record.mount_namespace),
    })
}
