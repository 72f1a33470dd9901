//! Signals to containers, exits, and what a thread does after a traced call.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_get_current_uid_gid;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, LruHashMap};
use aya_ebpf::programs::RawTracePointContext;

use super::ring::{self, Priority, current_process, current_thread};
use super::{argument, cgroup, slots};
use crate::abi::{EventKind, Field, Loss, Syscall};
use crate::kernel::{Address, Task, pid_of_pidfd};
use crate::scratch::{Scratch, scratch};

/// Descriptors from traced opens, by process and number.
#[map]
static DESCRIPTORS: LruHashMap<[u32; 2], u8> = LruHashMap::with_max_entries(1, 0);

/// Processes that have made a traced open.
#[map]
static OPENERS: LruHashMap<u32, u8> = LruHashMap::with_max_entries(1, 0);

/// How many of `OPENERS` have each remainder of their id. It spares the closes of other
/// processes a look-up.
static mut OPENER_COUNTS: [u64; OPENER_BUCKETS] = [0; OPENER_BUCKETS];
const OPENER_BUCKETS: usize = 1024;

/// Threads whose umount has passed the exit tracepoint. The kernel frees the file
/// system on their way back to user space, which is the slow part.
#[map]
static UMOUNTING: HashMap<u32, u8> = HashMap::with_max_entries(1, 0);

/// The size of `UMOUNTING`. It spares every other system call a look-up.
static mut UMOUNTING_COUNT: u64 = 0;

const PF_EXITING: u32 = 4;
const SEND_SIG_PRIV: u64 = 1;

/// SIGKILL, SIGTERM, and what common images set as their stop signal: SIGINT,
/// SIGQUIT, SIGWINCH and systemd's SIGRTMIN+3. These count from any sender.
const USUAL_STOP_SIGNALS: u64 = 1 << 9 | 1 << 15 | 1 << 2 | 1 << 3 | 1 << 28 | 1 << 37;
/// Any other can be a stop signal too, except 0, SIGCHLD, SIGCONT and SIGSTOP. With those a
/// runtime checks on, pauses and resumes a process.
const NEVER_STOP_SIGNALS: u64 = 1 | 1 << 17 | 1 << 18 | 1 << 19;

#[inline(always)]
pub fn remember_descriptor(fd: u32) {
    let _ = DESCRIPTORS.insert([current_process(), fd], 0, 0);
    if OPENERS
        .insert(current_process(), 0, BPF_NOEXIST.into())
        .is_ok()
    {
        count_opener(1);
    }
}

#[inline(always)]
fn opener_count() -> *mut u64 {
    // SAFETY: it only takes an element's address.
    unsafe { &raw mut OPENER_COUNTS[current_process() as usize % OPENER_BUCKETS] }
}

#[inline(always)]
fn count_opener(change: i64) {
    // SAFETY: it points into a static.
    unsafe { ring::add(opener_count(), change) };
}

#[inline(always)]
pub fn may_have_opened() -> bool {
    // SAFETY: an aligned read of a static.
    unsafe { opener_count().read_volatile() != 0 }
}

/// A duplicated descriptor's close ends no hold, so only the process's exit is reported.
#[cold]
#[inline(never)]
pub fn forget_descriptor(fd: u32, is_close: bool) {
    let key = [current_process(), fd];
    if DESCRIPTORS.get_ptr(key).is_none() || DESCRIPTORS.remove(key).is_err() || !is_close {
        return;
    }
    // Above the opens' priority: an open whose close is lost looks like a holder.
    ring::send_direct::<0>(EventKind::Close, Priority::FileRemoval, |direct| {
        direct.event.pid = Task::current().visible_pid();
        direct.event.value = fd as i32;
    });
}

#[inline(always)]
pub fn await_umount() {
    match UMOUNTING.insert(current_thread(), 0, BPF_NOEXIST.into()) {
        // SAFETY: it points to a static.
        Ok(()) => unsafe { ring::add(&raw mut UMOUNTING_COUNT, 1) },
        Err(_) => ring::count(Loss::TableFull),
    }
}

#[inline(always)]
pub fn is_any_umounting() -> bool {
    // SAFETY: an aligned read of a static; this thread's own addition is visible to it.
    unsafe { core::ptr::read_volatile(&raw const UMOUNTING_COUNT) != 0 }
}

#[inline(always)]
pub fn settle_umount() {
    if is_any_umounting() {
        settle_own_umount();
    }
}

#[cold]
#[inline(never)]
fn settle_own_umount() {
    let thread = current_thread();
    if UMOUNTING.get_ptr(thread).is_some() && UMOUNTING.remove(thread).is_ok() {
        // SAFETY: it points to a static.
        unsafe { ring::add(&raw mut UMOUNTING_COUNT, -1) };
        ring::send_direct::<0>(EventKind::UmountSettled, Priority::Essential, |_| {});
    }
}

#[inline(always)]
fn share_cgroups(one: Task, other: Task) -> bool {
    one.0.follow(Field::TaskCgroups) == other.0.follow(Field::TaskCgroups)
}

#[inline(always)]
fn send_about(scratch: &mut Scratch, task: Task, priority: Priority) {
    scratch.event.describe(task);
    scratch.event.began = task.leader().0.get(Field::TaskStarted);
    ring::send(scratch, priority);
}

#[inline(always)]
fn is_among(signals: u64, signal: u32) -> bool {
    signal < u64::BITS && signals >> signal & 1 != 0
}

/// A signal that a security module refuses never reaches `signal_generate`. Only root's counts:
/// the runtime is root, and anybody else's is refused as a matter of course.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn kill_denied(slot: u32, syscall: u32) -> u32 {
    let scratch = scratch!(slot);
    let [target, signal, ..] = scratch.trace.arguments;
    let sender = Task::current();
    scratch.len = 0;
    scratch.event.reset(EventKind::KillDenied);
    scratch.event.value = if syscall == Syscall::KillByPidfd as u32 {
        pid_of_pidfd(sender.file(target as u32)) as i32
    } else {
        target as i32
    };
    let is_root = bpf_get_current_uid_gid() as u32 == 0;
    let may_stop = !is_among(NEVER_STOP_SIGNALS, signal as u32);
    if is_root && may_stop && cgroup::push_pod_cgroup(slot, sender.0.0) == 0 {
        send_about(scratch, sender, Priority::FileRemoval);
    }
    0
}

/// Reports a stop signal that a process outside a container sends into it.
#[raw_tracepoint]
fn signal_generate(context: RawTracePointContext) -> u32 {
    let signal = argument(&context, 0) as u32;
    if is_among(NEVER_STOP_SIGNALS, signal) {
        return 0;
    }
    let info = argument(&context, 1);
    let from_kernel =
        info == SEND_SIG_PRIV || Address(info).get::<u32>(Field::SiginfoCode) as i32 > 0;
    let target = Task(Address(argument(&context, 2)));
    if from_kernel || share_cgroups(target, Task::current()) {
        return 0;
    }
    let Some((slot, scratch)) = slots::claim() else {
        return 0;
    };
    scratch.len = 0;
    scratch.event.reset(EventKind::Signal);
    scratch.event.value = signal as i32;
    let parent = Task(target.0.follow(Field::TaskParent));
    scratch.event.is_to_child = share_cgroups(target, parent).into();
    let is_to_pod = cgroup::push_pod_cgroup(slot, target.0.0) != 0;
    if is_to_pod && is_among(USUAL_STOP_SIGNALS, signal) {
        send_about(scratch, target, Priority::Essential);
    } else if is_to_pod {
        // A profiler sends these by the thousand.
        scratch.event.sender = Task::current().comm();
        send_about(scratch, target, Priority::FileRemoval);
    }
    slots::release(slot, scratch);
    0
}

#[raw_tracepoint]
fn sched_process_exit(context: RawTracePointContext) -> u32 {
    settle_umount();
    let task = Task(Address(argument(&context, 0)));
    let live_threads: u32 = task.0.follow(Field::TaskSignal).get(Field::SignalLive);
    if live_threads != 0 {
        return 0;
    }
    let process = current_process();
    let has_opened = OPENERS.get_ptr(process).is_some() && OPENERS.remove(process).is_ok();
    if has_opened {
        count_opener(-1);
    }

    // A process whose parent lives on in the same container is never its last.
    let parent = Task(task.0.follow(Field::TaskParent));
    let may_be_last =
        !share_cgroups(task, parent) || parent.0.get::<u32>(Field::TaskFlags) & PF_EXITING != 0;

    let Some((slot, scratch)) = slots::claim() else {
        return 0;
    };
    scratch.len = 0;
    scratch.event.reset(EventKind::Exit);
    if may_be_last && cgroup::push_pod_cgroup(slot, task.0.0) != 0 {
        send_about(scratch, task, Priority::Essential);
    } else if has_opened {
        send_about(scratch, task, Priority::FileRemoval);
    }
    slots::release(slot, scratch);
    0
}
