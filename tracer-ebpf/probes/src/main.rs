//! podhold's kernel programs.
//!
//! Kernel structures are reached by address, through offsets that the loader
//! supplies, so the same code serves every kernel and architecture.
//!
//! The loader also sets the size of most maps.
//!
//! Functions marked `#[unsafe(no_mangle)]` are global: the verifier checks each
//! once, whatever calls it. That is what makes long loops loadable on 5.10,
//! which has no `bpf_loop`. They take and return integers only, so their state
//! lives in a [`scratch::Scratch`]. Calls may nest eight deep, which the
//! longest chains here do.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has no stable atomic add")]

mod abi;
mod kernel;
mod log;
mod names;
mod scan;
mod scratch;
mod trace;
mod walk;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program from which this can be reached.
    loop {}
}
