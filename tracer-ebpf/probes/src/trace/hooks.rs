//! The two ways into a system call's entry and exit. The loader attaches one of them.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{fentry, fexit, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, FExitContext, RawTracePointContext};

use super::{argument, process, syscall};
use crate::abi::Field;
use crate::kernel::{Address, Task};

/// The tracepoints see every system call, and leave nearly all of them at once.
#[raw_tracepoint]
fn sys_enter(context: RawTracePointContext) -> u32 {
    syscall::enter(Address(argument(&context, 0)), argument(&context, 1) as u32);
    0
}

#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> u32 {
    leave(&context);
    0
}

/// These two are loaded once for the wrapper of each traced call, whose one argument
/// is the saved registers. Other system calls then cost nothing.
#[fentry]
fn wrapper_entry(context: FEntryContext) -> u32 {
    let registers = Address(argument(&context, 0));
    syscall::enter(registers, syscall::number(registers));
    0
}

#[fexit]
fn wrapper_exit(context: FExitContext) -> u32 {
    leave(&context);
    // No later call will be seen to bound an umount. What is left of one is task work.
    if process::is_any_umounting() && Task::current().0.follow(Field::TaskWorks).is_null() {
        process::settle_umount();
    }
    0
}

#[fexit]
fn task_work_run(_: FExitContext) -> u32 {
    process::settle_umount();
    0
}

/// Both kinds of exit hook get the registers and then the result.
#[inline(always)]
fn leave(context: &impl EbpfContext) {
    let (registers, result) = (Address(argument(context, 0)), argument(context, 1));
    syscall::leave(registers, result as i32);
}
