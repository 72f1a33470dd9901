//! Working memory: the record being built, and the state of loops.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::abi::{Event, Span};
use crate::kernel::{Address, volatile};
use crate::names::Names;
use crate::scan::ScanState;
use crate::trace::TraceState;
use crate::walk::Walk;

/// A write never starts at or past this, so that a mask proves it in bounds.
pub const DATA_LIMIT: usize = 1 << 14;
/// The longest single write: a path argument.
pub const PATH_MAX: usize = 4096;
const NAME_MAX: u32 = 256;

/// The loader sets the number of slots. A per-CPU map would have each for every possible CPU.
#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[repr(C)]
pub struct Scratch {
    pub walk: Walk,
    pub names: Names,
    pub trace: TraceState,
    pub scan: ScanState,
    /// How much of `data` is in use.
    pub len: u64,
    /// Directly before `data`, so that one copy sends both.
    pub event: Event,
    pub data: [u8; DATA_LIMIT + PATH_MAX],
    /// A callee writes through its own reference, so ours must not count as unique.
    aliased: core::marker::PhantomPinned,
}

/// What the body of a loop returns.
pub const STOP: u32 = 0;
pub const AGAIN: u32 = 1;

/// Binds a slot's scratch, or returns [`STOP`].
macro_rules! scratch {
    ($slot:expr) => {
        match $crate::scratch::Scratch::of($slot) {
            Some(scratch) => scratch,
            None => return $crate::scratch::STOP,
        }
    };
}
pub(crate) use scratch;

/// Defines a global function that calls `$body` until it stops, `$times` times at most.
macro_rules! repeat {
    ($name:ident = $times:literal * $body:ident) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(slot: u32) -> u32 {
            for _ in 0..$times {
                if $body(slot) == $crate::scratch::STOP {
                    return $crate::scratch::STOP;
                }
            }
            $crate::scratch::AGAIN
        }
    };
}
pub(crate) use repeat;

impl Scratch {
    #[inline(always)]
    pub fn of(slot: u32) -> Option<&'static mut Self> {
        // SAFETY: a map value lives as long as the program. A slot belongs to one
        // program at a time: a tracing program claims it, and the loader never runs an iterator
        // twice at once. The compiler assumes no uniqueness of a `&mut` to a type that is not `Unpin`.
        SCRATCH
            .get_ptr_mut(slot)
            .map(|value| unsafe { &mut *value })
    }

    /// The end of the data, or `None` when it is full.
    #[inline(always)]
    pub fn end(&mut self) -> Option<*mut u8> {
        if self.len >= DATA_LIMIT as u64 {
            return None;
        }
        // Read anew, or the compiler drops the mask that the verifier needs.
        let at = volatile(&self.len) as usize & (DATA_LIMIT - 1);
        Some(&raw mut self.data[at])
    }

    /// Appends a file name and its NUL.
    #[inline(always)]
    pub fn push_name(&mut self, name: Address) {
        let Some(end) = self.end() else { return };
        // SAFETY: `PATH_MAX` bytes follow any `end`, and the helper checks the source.
        let written =
            unsafe { helpers::bpf_probe_read_kernel_str(end.cast(), NAME_MAX, name.0 as *const _) };
        self.len += written.max(1) as u64;
    }

    /// Appends the empty name that stands for missing ones.
    #[inline(always)]
    pub fn push_gap(&mut self) {
        self.push_name(Address::NULL);
    }

    /// Appends a path from the current process's memory, without its NUL.
    #[inline(always)]
    pub fn push_user_text(&mut self, text: u64) {
        let Some(end) = self.end() else { return };
        // SAFETY: `PATH_MAX` bytes follow any `end`, and the helper checks the source.
        let written = unsafe {
            helpers::bpf_probe_read_user_str(end.cast(), PATH_MAX as u32, text as *const _)
        };
        self.len += (written.max(1) - 1) as u64;
    }

    /// What has been appended since the data was `start` bytes long.
    #[inline(always)]
    pub fn span_from(&self, start: u64) -> Span {
        Span {
            start: start as u16,
            len: self.len.wrapping_sub(start) as u16,
        }
    }

    /// The data's length, in a form that the verifier accepts as a size.
    #[inline(always)]
    pub fn bounded_len(&self) -> usize {
        let len = volatile(&self.len) as usize;
        if len > DATA_LIMIT + PATH_MAX { 0 } else { len }
    }
}
