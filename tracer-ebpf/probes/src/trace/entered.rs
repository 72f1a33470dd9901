//! The traced call that each thread is in.
//!
//! Every open on the node passes through here, so the table is an array: a hash map's
//! insert and delete would cost more than all the rest. Threads that collide in it,
//! which takes both to be in a traced call at once, spill into a map.

use core::hint::cold_path;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;

use super::ring;
use super::syscall::Call;
use crate::abi::{ENTERED_BITS, ENTERED_WORDS, Loss};
use crate::kernel::{Task, volatile};

/// Its section is a map of its own, which the loader clears with one call.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".bss.entered")]
// SAFETY: it has only integers and a `bool`.
static mut ENTERED: Table = unsafe { core::mem::zeroed() };

#[map]
static SPILLED: HashMap<u64, Entry> = HashMap::with_max_entries(1, 0);

#[repr(C)]
struct Table {
    slots: [Slot; 1 << ENTERED_BITS],
    /// The size of `SPILLED`. It spares every other system call a look-up.
    spilled: u64,
    padding: [u64; 3],
}

const _: () = assert!(size_of::<Table>() == ENTERED_WORDS * size_of::<u64>());

#[repr(C)]
struct Slot {
    /// How many threads have had it, have it, or are asking for it. Two CPUs can ask at once, and
    /// Linux 5.10 has no compare-and-swap for programs. So each adds one, and only one that then
    /// finds all other claims ended takes the slot.
    claims: u64,
    /// The address of its owner's task. While it is free: how many claims have ended, which is a
    /// 32-bit number. So one plain store gives the slot back.
    state: u64,
    entry: Entry,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub began: u64,
    pub call: Call,
    /// In a slot: the number of its owner's claim.
    claim: u32,
}

/// The thread's slot, and the count of spilled calls.
#[inline(always)]
fn home(thread: u64) -> (&'static mut Slot, *mut u64) {
    let index = thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - ENTERED_BITS);
    // SAFETY: only a slot's owner writes more of it than its claims.
    unsafe { (&mut ENTERED.slots[index as usize], &raw mut ENTERED.spilled) }
}

#[inline(always)]
pub fn note(call: Call, began: u64) {
    let thread = Task::current().0.0;
    let entry = Entry {
        call,
        began,
        claim: 0,
    };
    let (slot, spilled) = home(thread);
    if let Some(claim) = claim(slot, thread) {
        (slot.entry, slot.state) = (Entry { claim, ..entry }, thread);
        return;
    }
    cold_path();
    if SPILLED.insert(thread, entry, BPF_NOEXIST.into()).is_ok() {
        // SAFETY: it points into a static.
        unsafe { ring::add(spilled, 1) };
    } else {
        ring::count(Loss::TableFull);
    }
}

/// Returns the claim's number if the thread may have the slot.
#[inline(always)]
fn claim(slot: &mut Slot, thread: u64) -> Option<u32> {
    let state = volatile(&slot.state);
    let Ok(ended) = u32::try_from(state) else {
        cold_path();
        // It still has the slot if the kernel skipped its last exit.
        return (state == thread).then_some(slot.entry.claim);
    };
    // SAFETY: it points into a static.
    unsafe { ring::add(&raw mut slot.claims, 1) };
    // If `ended` is out of date by now, it is too low, and the thread only spills for nothing.
    let claim = volatile(&slot.claims) as u32;
    if claim == ended.wrapping_add(1) {
        return Some(claim);
    }
    cold_path();
    // SAFETY: as above.
    unsafe { ring::add(&raw mut slot.claims, -1) };
    None
}

/// `None` if the call is not traced, began before the probes, or was refused by seccomp.
#[inline(always)]
pub fn take() -> Option<Entry> {
    let thread = Task::current().0.0;
    let (slot, spilled) = home(thread);
    if slot.state == thread {
        let entry = volatile(&slot.entry);
        // SAFETY: it points into a static. Volatile, so that it comes after the read.
        unsafe { core::ptr::write_volatile(&mut slot.state, entry.claim.into()) };
        return Some(entry);
    }
    // SAFETY: an aligned read of a static; this thread's own addition is visible to it.
    if unsafe { core::ptr::read_volatile(spilled) } == 0 {
        return None;
    }
    cold_path();
    // SAFETY: only this thread removes its entry while the programs are attached.
    let entry = *unsafe { SPILLED.get(thread) }?;
    let _ = SPILLED.remove(thread);
    // SAFETY: it points into a static.
    unsafe { ring::add(spilled, -1) };
    Some(entry)
}
