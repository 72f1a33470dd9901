//! Each architecture's system call numbers and registers.

use super::btf::Btf;
use super::error::LoadError;
use crate::abi::{Convention, Machine, SYSCALL_LIMIT, Syscall};

pub use arch::COMPAT_WORD;

/// A member of `struct pt_regs`, and an index if it is an array.
type Register = (&'static str, u32);
type Numbers = &'static [(Syscall, &'static [usize])];

/// What 32-bit x86 and Arm have in common.
const COMPAT_COMMON: Numbers = &[
    (Syscall::Open, &[5, 8]),
    (Syscall::Close, &[6]),
    (Syscall::Unlink, &[10]),
    (Syscall::Kill, &[37]),
    (Syscall::Rename, &[38]),
    (Syscall::Rmdir, &[40]),
    (Syscall::Dup, &[41, 63]),
    (Syscall::Umount, &[52]),
    (Syscall::KillByPidfd, &[424]),
    (Syscall::OpenAt2, &[437]),
];

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::{Numbers, Register, Syscall};

    pub const COMPAT_WORD: &str = "task_struct.thread_info.status";
    /// `TS_COMPAT`, which is also set for `int 0x80` in a 64-bit process.
    pub const COMPAT_BIT: u32 = 2;
    pub const NUMBER: Register = ("pt_regs.orig_ax", 0);
    pub const NATIVE_ARGUMENTS: [Register; 4] = [
        ("pt_regs.di", 0),
        ("pt_regs.si", 0),
        ("pt_regs.dx", 0),
        ("pt_regs.r10", 0),
    ];
    pub const COMPAT_ARGUMENTS: [Register; 4] = [
        ("pt_regs.bx", 0),
        ("pt_regs.cx", 0),
        ("pt_regs.dx", 0),
        ("pt_regs.si", 0),
    ];
    pub const NATIVE: Numbers = &[
        (Syscall::Open, &[2, 85]),
        (Syscall::Close, &[3]),
        (Syscall::Dup, &[32, 33, 292]),
        (Syscall::Kill, &[62]),
        (Syscall::Rename, &[82]),
        (Syscall::Rmdir, &[84]),
        (Syscall::Unlink, &[87]),
        (Syscall::Umount, &[166]),
        (Syscall::OpenAt, &[257]),
        (Syscall::UnlinkAt, &[263]),
        (Syscall::RenameAt, &[264, 316]),
        (Syscall::KillByPidfd, &[424]),
        (Syscall::OpenAt2, &[437]),
    ];
    pub const COMPAT: Numbers = &[
        (Syscall::Umount, &[22]),
        (Syscall::OpenAt, &[295]),
        (Syscall::UnlinkAt, &[301]),
        (Syscall::RenameAt, &[302, 353]),
        (Syscall::Dup, &[330]),
    ];
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::{Numbers, Register, Syscall};

    pub const COMPAT_WORD: &str = "task_struct.thread_info.flags";
    /// `TIF_32BIT`.
    pub const COMPAT_BIT: u32 = 1 << 22;
    pub const NUMBER: Register = ("pt_regs.syscallno", 0);
    /// By the call's exit, its result has taken the place of `x0`.
    pub const NATIVE_ARGUMENTS: [Register; 4] = [
        ("pt_regs.orig_x0", 0),
        ("pt_regs.regs", 1),
        ("pt_regs.regs", 2),
        ("pt_regs.regs", 3),
    ];
    pub const COMPAT_ARGUMENTS: [Register; 4] = NATIVE_ARGUMENTS;
    pub const NATIVE: Numbers = &[
        (Syscall::Dup, &[23, 24]),
        (Syscall::UnlinkAt, &[35]),
        (Syscall::RenameAt, &[38, 276]),
        (Syscall::Umount, &[39]),
        (Syscall::OpenAt, &[56]),
        (Syscall::Close, &[57]),
        (Syscall::Kill, &[129]),
        (Syscall::KillByPidfd, &[424]),
        (Syscall::OpenAt2, &[437]),
    ];
    pub const COMPAT: Numbers = &[
        (Syscall::OpenAt, &[322]),
        (Syscall::UnlinkAt, &[328]),
        (Syscall::RenameAt, &[329, 382]),
        (Syscall::Dup, &[358]),
    ];
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("podhold knows the system calls of x86-64 and arm64 only");

fn offset(btf: &Btf, (member, index): Register) -> Result<u32, LoadError> {
    Ok(btf.offset(member).ok_or(LoadError::Layout(member))? + index * 8)
}

fn convention(
    btf: &Btf,
    registers: [Register; 4],
    tables: &[Numbers],
) -> Result<Convention, LoadError> {
    let mut convention = Convention {
        arguments: [0; 4],
        syscalls: [Syscall::Untraced as u8; SYSCALL_LIMIT],
    };
    for (argument, register) in convention.arguments.iter_mut().zip(registers) {
        *argument = offset(btf, register)?;
    }
    for (syscall, numbers) in tables.iter().copied().flatten() {
        for number in *numbers {
            convention.syscalls[*number] = *syscall as u8;
        }
    }
    Ok(convention)
}

pub fn read(btf: &Btf) -> Result<Machine, LoadError> {
    Ok(Machine {
        native: convention(btf, arch::NATIVE_ARGUMENTS, &[arch::NATIVE])?,
        compat: convention(btf, arch::COMPAT_ARGUMENTS, &[COMPAT_COMMON, arch::COMPAT])?,
        number: offset(btf, arch::NUMBER)?,
        compat_bit: arch::COMPAT_BIT,
    })
}
