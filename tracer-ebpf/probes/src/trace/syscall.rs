//! A system call's entry and exit, whichever hook brought them.

use core::hint::cold_path;

use super::{entered, path_call, process, ring, slots};
use crate::abi::{Convention, Field, Machine, SYSCALL_LIMIT, Syscall};
use crate::kernel::{Address, Task, volatile};
use crate::log;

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

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    number: u16,
    /// A [`Syscall`].
    syscall: u8,
    is_compat: bool,
}

#[inline(always)]
fn is_about_descriptors(syscall: u8) -> bool {
    syscall == Syscall::Close as u8 || syscall == Syscall::Dup as u8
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
        if native | compat == Syscall::Untraced as u8
            || (native.min(compat) == 0
                && is_about_descriptors(native | compat)
                && !process::may_have_opened())
        {
            return None;
        }
        let flags: u32 = Task::current().0.get(Field::TaskCompatWord);
        let is_compat = flags & volatile(&MACHINE.compat_bit) != 0;
        let syscall = if is_compat { compat } else { native };
        (syscall != Syscall::Untraced as u8).then_some(Self {
            number: number as u16,
            syscall,
            is_compat,
        })
    }

    #[inline(always)]
    fn is(self, syscall: Syscall) -> bool {
        self.syscall == syscall as u8
    }

    #[inline(always)]
    fn is_open(self) -> bool {
        (Syscall::Open as u8..=Syscall::OpenAt2 as u8).contains(&self.syscall)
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

#[inline(always)]
pub fn number(registers: Address) -> u32 {
    registers.add(volatile(&MACHINE.number).into()).load()
}

#[inline(always)]
pub fn enter(registers: Address, number: u32) {
    process::settle_umount();
    match Call::numbered(number) {
        Some(call) if is_about_descriptors(call.syscall) => {
            process::forget_descriptor(call.argument(registers, 0) as u32, call.is(Syscall::Close));
        }
        Some(call) => entered::note(call, ring::now()),
        None => {}
    }
}

/// Paths are read here, not on entry: by now the kernel has faulted their pages in.
#[inline(always)]
pub fn leave(registers: Address, result: i32) {
    let Some(entered::Entry { call, began, .. }) = entered::take() else {
        return;
    };
    let has_opened = call.is_open() && result >= 0;
    if has_opened && !path_call::may_be_of_a_pod(result as u32) {
        return;
    }
    // Most of what a program costs is fetching its code, so the usual way is kept in one piece.
    cold_path();
    let is_kill = call.is(Syscall::Kill) || call.is(Syscall::KillByPidfd);
    if is_kill && !matches!(-result, EPERM | EACCES) {
        return;
    }
    // The entry is an earlier call's, whose exit the kernel skipped.
    if number(registers) != call.number.into() {
        log::skipped_exit(Task::current().0.0);
        return;
    }
    let Some((slot, scratch)) = slots::claim() else {
        return;
    };
    for (index, value) in scratch.trace.arguments.iter_mut().enumerate() {
        *value = call.argument(registers, index);
    }
    if has_opened {
        path_call::opened(slot, began, result)
    } else if is_kill {
        process::kill_denied(slot, call.syscall.into())
    } else {
        path_call::by_text(slot, call.syscall.into(), began, result)
    };
    slots::release(slot, scratch);
}
