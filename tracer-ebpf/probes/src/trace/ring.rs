//! Sending events, and counting those that cannot be sent.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, RingBuf};

use crate::abi::{Event, EventKind, Field, Loss, PathArgument, Span};
use crate::kernel::{self, Task};
use crate::log;
use crate::scratch::Scratch;

/// The loader sets the size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
static LOST: Array<u64> = Array::with_max_entries(Loss::PathTooDeep as u32 + 1, 0);

/// How many eighths of the ring may be full for an event still to be sent, so that
/// a flood of lesser events never crowds out the ones that a verdict rests on.
#[derive(Clone, Copy)]
pub enum Priority {
    Open = 4,
    FileRemoval = 6,
    DirectoryRemoval = 7,
    Essential = 8,
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn current_thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

/// Newer kernels inline the helper for the task, and a return is costly where it is mitigated.
#[inline(always)]
pub fn current_process() -> u32 {
    if kernel::LOADS_DIRECTLY {
        return Task::current().0.get(Field::TaskTgid);
    }
    (bpf_get_current_pid_tgid() >> 32) as u32
}

/// # Safety
/// `counter` must point to a map value or a static.
#[inline(always)]
pub unsafe fn add(counter: *mut u64, amount: i64) {
    // SAFETY: the caller's promise.
    unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(counter, amount as u64) };
}

/// Losses come in floods, so only the first, second, fourth and so on of each kind is logged.
#[inline(always)]
pub fn count(loss: Loss) {
    core::hint::cold_path();
    let Some(counter) = LOST.get_ptr_mut(loss as u32) else {
        return;
    };
    // SAFETY: it points to a map value.
    let earlier = unsafe {
        let earlier = counter.read_volatile();
        add(counter, 1);
        earlier
    };
    if earlier & earlier.wrapping_add(1) == 0 {
        let task = Task::current().0.0;
        match loss {
            Loss::RingFull => log::ring_full(task),
            Loss::TableFull => log::table_full(task),
            Loss::PathTooDeep => log::path_too_deep(task),
        };
    }
}

const NO_SPAN: Span = Span { start: 0, len: 0 };
pub const NO_PATH: PathArgument = PathArgument {
    base: NO_SPAN,
    text: NO_SPAN,
    root: 0,
};

impl Event {
    /// An event of the current thread, with nothing else in it yet.
    #[inline(always)]
    pub fn reset(&mut self, kind: EventKind) {
        *self = Self {
            time: now(),
            began: 0,
            value: 0,
            kind: kind as u32,
            pid: 0,
            thread: current_thread(),
            mount_namespace: 0,
            mount_id: 0,
            comm: [0; 16],
            path: NO_PATH,
            target: NO_PATH,
            cgroup: NO_SPAN,
            is_to_child: 0,
            sender: [0; 16],
        };
    }

    #[inline(always)]
    pub fn describe(&mut self, task: Task) {
        self.pid = task.visible_pid();
        self.comm = task.comm();
        self.mount_namespace = task.mount_namespace();
    }
}

#[inline(always)]
fn has_room(priority: Priority) -> bool {
    let used = EVENTS.query(BPF_RB_AVAIL_DATA.into());
    used <= EVENTS.query(BPF_RB_RING_SIZE.into()) / 8 * priority as u64
}

/// Sends the scratch's event with its data.
#[inline(always)]
pub fn send(scratch: &Scratch, priority: Priority) {
    let sent = has_room(priority) && {
        let len = size_of::<Event>() + scratch.bounded_len();
        // SAFETY: the data directly follows the event, and `len` is within both.
        let bytes = unsafe {
            let start = core::ptr::from_ref(scratch).cast::<u8>();
            core::slice::from_raw_parts(start.add(core::mem::offset_of!(Scratch, event)), len)
        };
        EVENTS.output::<[u8]>(bytes, 0).is_ok()
    };
    if !sent {
        count(Loss::RingFull);
    }
}

/// An event that is built in the ring itself, so that it needs no scratch.
#[repr(C)]
pub struct Direct<const DATA: usize> {
    pub event: Event,
    pub data: [u8; DATA],
}

#[inline(always)]
pub fn send_direct<const DATA: usize>(
    kind: EventKind,
    priority: Priority,
    fill: impl FnOnce(&mut Direct<DATA>),
) {
    if !has_room(priority) {
        return count(Loss::RingFull);
    }
    let Some(mut entry) = EVENTS.reserve::<Direct<DATA>>(0) else {
        return count(Loss::RingFull);
    };
    // SAFETY: the entry is reserved for us, and any bytes are a `Direct`.
    let direct = unsafe { &mut *entry.as_mut_ptr() };
    direct.event.reset(kind);
    fill(direct);
    entry.submit(0);
}
