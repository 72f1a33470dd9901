//! Pod cgroups: which one a task is in, and their creation and removal.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use super::argument;
use super::ring::{self, Priority};
use crate::abi::{EventKind, Field};
use crate::kernel::{Address, first_word, word};
use crate::scratch::{AGAIN, STOP, repeat, scratch};

const MAX_HIERARCHIES: u32 = 20;
const MAX_PATH: usize = 1024;
/// How far above a cgroup its pod's may be.
const MAX_NESTING: u32 = 12;

/// `kubepods*`, kind's `kubelet-kubepods*`, or `pod` and the start of a UID.
#[inline(always)]
fn is_pod_name(name: Address) -> bool {
    let start = first_word(name);
    let [p, o, d, digit, ..] = start.to_le_bytes();
    start == word(b"kubepods")
        || start == word(b"kubelet-")
        || ([p, o, d] == *b"pod" && digit.is_ascii_hexdigit())
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_under_pods(cgroup: u64) -> u32 {
    let mut node = Address(cgroup).follow(Field::CgroupNode);
    for _ in 0..MAX_NESTING {
        let parent = node.follow(Field::KernfsParent);
        if parent.is_null() {
            break;
        }
        if is_pod_name(node.follow(Field::KernfsName)) {
            return 1;
        }
        node = parent;
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn push_cgroup_name(slot: u32) -> u32 {
    let scratch = scratch!(slot);
    let node = scratch.trace.cgroup_node;
    let parent = node.follow(Field::KernfsParent);
    if parent.is_null() {
        return STOP;
    }
    scratch.push_name(node.follow(Field::KernfsName));
    scratch.trace.cgroup_node = parent;
    AGAIN
}
repeat!(push_cgroup_names = 12 * push_cgroup_name);

/// Puts the task's pod cgroup, from whichever hierarchy has one, in the event.
/// Returns 0 if it has none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn push_pod_cgroup(slot: u32, task: u64) -> u32 {
    let scratch = scratch!(slot);
    let links = Address(task)
        .follow(Field::TaskCgroups)
        .member(Field::CgroupSetLinks);
    let mut link = links;
    for _ in 0..MAX_HIERARCHIES {
        link = link.next();
        if link == links || link.is_null() {
            break;
        }
        let cgroup = link
            .container(Field::CgroupLinkNode)
            .follow(Field::CgroupLinkCgroup);
        if is_under_pods(cgroup.0) != 0 {
            let start = scratch.len;
            scratch.trace.cgroup_node = cgroup.follow(Field::CgroupNode);
            push_cgroup_names(slot);
            scratch.event.cgroup = scratch.span_from(start);
            return 1;
        }
    }
    0
}

#[inline(always)]
fn report(context: &RawTracePointContext, kind: EventKind) -> u32 {
    if is_under_pods(argument(context, 0)) == 0 {
        return 0;
    }
    let path = argument(context, 1);
    ring::send_direct::<MAX_PATH>(kind, Priority::Essential, |direct| {
        // SAFETY: the destination has that length, and the helper checks the source.
        let written = unsafe {
            helpers::bpf_probe_read_kernel_str(
                direct.data.as_mut_ptr().cast(),
                MAX_PATH as u32,
                path as *const _,
            )
        };
        direct.event.cgroup.len = (written.max(1) - 1) as u16;
    });
    0
}

#[raw_tracepoint]
fn cgroup_mkdir(context: RawTracePointContext) -> u32 {
    report(&context, EventKind::CgroupCreated)
}

#[raw_tracepoint]
fn cgroup_rmdir(context: RawTracePointContext) -> u32 {
    report(&context, EventKind::CgroupRemoved)
}

/// It tells a container that ends by itself from an `exec` probe that does.
#[raw_tracepoint]
fn cgroup_notify_populated(context: RawTracePointContext) -> u32 {
    if argument(&context, 2) as u32 != 0 {
        return 0;
    }
    report(&context, EventKind::CgroupEmptied)
}
