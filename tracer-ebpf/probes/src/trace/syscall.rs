//! The two programs that see every system call, and leave nearly all of them at once.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::RawTracePointContext;

use super::ring::{self, current_thread};
use super::{argument, path_call, process};
use crate::abi::{Convention, Field, Loss, Machine, SYSCALL_LIMIT, Syscall, TraceSlot};
use crate::kernel::{Address, Task, volatile};
use crate::scratch::scratch;

const EPERM: i32 = 1;
const EACCES: i32 = 13;

const UNSET: Convention = Convention {
    arguments: [0; 4],
    syscalls: [0; SYSCALL_LIMIT],
};

#[unsafe(no_mangle)]
static MACHINE: Machine = Machine {
    native: UNSET,
    compat: UNSET,
    number: 0,
    compat_bit: 0,
};

/// When each thread entered the path call that it is in.
#[map]
static ENTERED: HashMap<u32, u64> = HashMap::with_max_entries(16_384, 0);

#[derive(Clone, Copy)]
struct Call {
    /// A [`Syscall`].
    syscall: u8,
    is_compat: bool,
}

impl Call {
    /// The same number means different calls in a 32-bit process.
    #[inline(always)]
    fn numbered(number: u32) -> Option<Self> {
        let index = core::hint::black_box(number as usize);
        if index >= SYSCALL_LIMIT {
            return None;
        }
        let native = volatile(&MACHINE.native.syscalls[index]);
        let compat = volatile(&MACHINE.compat.syscalls[index]);
        if native | compat == Syscall::Untraced as u8 {
            return None;
        }
        let flags: u32 = Task::current().0.get(Field::TaskCompatWord);
        let is_compat = flags & volatile(&MACHINE.compat_bit) != 0;
        let syscall = if is_compat { compat } else { native };
        (syscall != Syscall::Untraced as u8).then_some(Self { syscall, is_compat })
    }

    #[inline(always)]
    fn is(self, syscall: Syscall) -> bool {
        self.syscall == syscall as u8
    }

    #[inline(always)]
    fn argument(self, registers: Address, index: usize) -> u64 {
        if self.is_compat {
            let at = volatile(&MACHINE.compat.arguments[index]);
            registers.add(at.into()).load::<u32>().into()
        } else {
            let at = volatile(&MACHINE.native.arguments[index]);
            registers.add(at.into()).load()
        }
    }
}

#[raw_tracepoint]
fn sys_enter(context: RawTracePointContext) -> u32 {
    process::settle_umount();
    let Some(call) = Call::numbered(argument(&context, 1) as u32) else {
        return 0;
    };
    if call.is(Syscall::Close) || call.is(Syscall::Dup) {
        let fd = call.argument(Address(argument(&context, 0)), 0) as u32;
        process::forget_descriptor(fd, call.is(Syscall::Close));
    } else if !call.is(Syscall::Kill) && ENTERED.insert(current_thread(), ring::now(), 0).is_err() {
        ring::count(Loss::TableFull);
    }
    0
}

/// Paths are read here, not on entry: by now the kernel has faulted their pages in.
#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> u32 {
    let registers = Address(argument(&context, 0));
    let number = registers.add(volatile(&MACHINE.number).into()).load();
    let Some(call) = Call::numbered(number) else {
        return 0;
    };
    if call.is(Syscall::Close) || call.is(Syscall::Dup) {
        return 0;
    }
    let result = argument(&context, 1) as i32;
    if call.is(Syscall::Kill) {
        if matches!(-result, EPERM | EACCES) {
            let [target, signal] = [0, 1].map(|index| call.argument(registers, index));
            process::kill_denied(target as i32, signal as u32);
        }
        return 0;
    }
    let thread = current_thread();
    // No entry: the call began before the probes, or seccomp refused it.
    // SAFETY: only this thread removes its entry.
    let Some(&began) = (unsafe { ENTERED.get(thread) }) else {
        return 0;
    };
    let _ = ENTERED.remove(thread);

    let is_open = call.is(Syscall::Open) || call.is(Syscall::OpenAt) || call.is(Syscall::OpenAt2);
    if is_open && result >= 0 {
        path_call::opened(began, result);
        return 0;
    }
    let arguments = &mut scratch!(TraceSlot::Syscall as u32).trace.arguments;
    for (index, value) in arguments.iter_mut().enumerate() {
        *value = call.argument(registers, index);
    }
    if path_call::by_text(call.syscall.into(), began, result) == path_call::UNREADABLE {
        aya_log_ebpf::debug!(&context, "call {} has a path that cannot be read", number);
    }
    0
}
