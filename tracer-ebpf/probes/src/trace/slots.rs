//! Which scratch a tracing program works in.
//!
//! Each CPU has one slot of its own. A program takes a shared slot if it has interrupted or
//! preempted the user of that one, or if its CPU has none. So no memory goes to the hundreds of
//! CPUs that a virtual machine could be given later, nor to every depth of nesting on every CPU.

use core::hint::cold_path;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;

use super::ring;
use crate::abi::{Loss, SHARED_SLOTS};
use crate::kernel::volatile;
use crate::scratch::Scratch;

/// The shared slots that are in use. The map's lock orders one user's writes before the next
/// one's, which Linux 5.10's atomic add does not do on arm64.
#[map]
static TAKEN_SLOTS: HashMap<u32, u8> = HashMap::with_max_entries(2 * SHARED_SLOTS, 0);

const NO_SLOT: u32 = u32::MAX;

/// The slot must be [released](release). `None`, and a counted loss, if all are in use.
#[inline(always)]
pub fn claim() -> Option<(u32, &'static mut Scratch)> {
    let slot = claim_slot();
    let Some(scratch) = Scratch::of(slot) else {
        ring::count(Loss::TableFull);
        return None;
    };
    Some((slot, scratch))
}

#[inline(always)]
pub fn release(slot: u32, scratch: &mut Scratch) {
    if slot >= SHARED_SLOTS {
        // SAFETY: it points to a map value.
        unsafe { ring::add(&raw mut scratch.trace.claims, -1) };
    } else {
        cold_path();
        let _ = TAKEN_SLOTS.remove(slot);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn claim_slot() -> u32 {
    // SAFETY: it takes no argument, and a program stays on its CPU.
    let cpu = unsafe { helpers::bpf_get_smp_processor_id() };
    let own = SHARED_SLOTS + cpu;
    if let Some(scratch) = Scratch::of(own) {
        // SAFETY: it points to a map value.
        unsafe { ring::add(&raw mut scratch.trace.claims, 1) };
        if volatile(&scratch.trace.claims) == 1 {
            return own;
        }
        // SAFETY: as above.
        unsafe { ring::add(&raw mut scratch.trace.claims, -1) };
    }
    for step in 0..SHARED_SLOTS {
        // Each CPU begins elsewhere, so that they seldom meet.
        let slot = cpu.wrapping_add(step) % SHARED_SLOTS;
        if take_shared_slot(slot) != 0 {
            return slot;
        }
    }
    NO_SLOT
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn take_shared_slot(slot: u32) -> u32 {
    TAKEN_SLOTS
        .insert(slot, 0, BPF_NOEXIST.into())
        .is_ok()
        .into()
}
