//! The tracing programs.

mod cgroup;
mod filter;
mod path_call;
mod process;
mod ring;
mod syscall;

use crate::kernel::Address;

#[repr(C)]
pub struct TraceState {
    prefix: filter::PrefixKey,
    /// The call's first four arguments.
    arguments: [u64; 4],
    /// The cgroup that is being named.
    cgroup_node: Address,
}

/// Argument `index` of a raw tracepoint.
#[inline(always)]
fn argument(context: &aya_ebpf::programs::RawTracePointContext, index: usize) -> u64 {
    use aya_ebpf::EbpfContext as _;
    // SAFETY: the context is an array of the tracepoint's arguments, and the
    // kernel refuses to attach a program that reads past the last one.
    unsafe { *context.as_ptr().cast::<u64>().add(index) }
}
