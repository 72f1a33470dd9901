//! The traced call that each thread is in.
//!
//! Every open on the node passes through here, so the table is an array: a hash map's
//! insert and delete would cost more than all the rest. Threads that collide in it,
//! which takes both to be in a traced call at once, spill into a map.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};

use super::ring;
use super::syscall::Call;
use crate::abi::{ENTERED_BITS, Loss};
use crate::kernel::Task;

#[map]
static ENTERED: Array<Entry> = Array::with_max_entries(1, 0);

#[map]
static SPILLED: HashMap<u64, Entry> = HashMap::with_max_entries(1, 0);

/// The size of `SPILLED`. It spares every other system call a look-up.
static mut SPILLED_COUNT: u64 = 0;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    /// The address of the thread's task, or 0 if the entry is free.
    thread: u64,
    pub began: u64,
    pub call: Call,
    padding: u32,
}

/// Neighbouring threads get different cache lines.
#[inline(always)]
fn home(thread: u64) -> Option<&'static mut Entry> {
    let index = (thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - ENTERED_BITS)) as u32;
    // SAFETY: it points to a map value, which only the thread that it names writes.
    ENTERED.get_ptr_mut(index).map(|at| unsafe { &mut *at })
}

#[inline(always)]
pub fn note(call: Call) {
    let thread = Task::current().0.0;
    let entry = Entry {
        thread,
        call,
        began: ring::now(),
        padding: 0,
    };
    match home(thread) {
        Some(home) if home.thread == 0 || home.thread == thread => *home = entry,
        _ => spill(&entry),
    }
}

#[inline(never)]
fn spill(entry: &Entry) {
    match SPILLED.insert(entry.thread, entry, BPF_NOEXIST.into()) {
        // SAFETY: it points to a static.
        Ok(()) => unsafe { ring::add(&raw mut SPILLED_COUNT, 1) },
        Err(_) => ring::count(Loss::TableFull),
    }
}

/// `None` if the call is not traced, began before the probes, or was refused by seccomp.
#[inline(always)]
pub fn take() -> Option<Entry> {
    let thread = Task::current().0.0;
    let home = home(thread)?;
    if home.thread == thread {
        let entry = *home;
        // SAFETY: a reference is valid. Volatile, so that it comes after the read.
        unsafe { core::ptr::write_volatile(&mut home.thread, 0) };
        return Some(entry);
    }
    // SAFETY: an aligned read of a static; this thread's own addition is visible to it.
    if unsafe { core::ptr::read_volatile(&raw const SPILLED_COUNT) } == 0 {
        return None;
    }
    // SAFETY: only this thread removes its entry.
    let entry = *unsafe { SPILLED.get(thread) }?;
    let _ = SPILLED.remove(thread);
    // SAFETY: it points to a static.
    unsafe { ring::add(&raw mut SPILLED_COUNT, -1) };
    Some(entry)
}
