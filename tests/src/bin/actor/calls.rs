//! Raw system calls, so that a test gets exactly the call it names and not libc's choice.

use std::io;

use anyhow::Result;
use podhold_tests::actor::{Argument, Syscall};

const MOST_ARGUMENTS: usize = 6;

/// Gives the kernel's result: a negative value is an error number.
pub fn native(syscall: &Syscall) -> i64 {
    let mut memory = vec![0; memory_needed(syscall)];
    let [a, b, c, d, e, f] = registers(syscall, &mut memory);
    // SAFETY: every pointer is into `memory`, which outlives the call. Tests size the buffers that
    // the kernel fills, and ask for no call that disturbs this process's own memory.
    match unsafe { libc::syscall(syscall.number, a, b, c, d, e, f) } {
        -1 => -i64::from(io::Error::last_os_error().raw_os_error().unwrap_or(0)),
        returned => returned,
    }
}

/// Enters the kernel through `int 0x80`, with up to three arguments.
#[cfg(target_arch = "x86_64")]
pub fn i386(syscall: &Syscall) -> Result<i64> {
    use libc::{MAP_32BIT, MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE};

    let length = memory_needed(syscall).max(1);
    let (access, flags) = (
        PROT_READ | PROT_WRITE,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT,
    );
    // SAFETY: a new anonymous mapping at an address of the kernel's choice overlaps nothing.
    let low = unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) };
    anyhow::ensure!(low != libc::MAP_FAILED, "no memory below 4 GiB");
    // SAFETY: the mapping is `length` zeroed bytes, is ours alone, and is never unmapped.
    let memory = unsafe { std::slice::from_raw_parts_mut(low.cast(), length) };
    let [first, second, third, ..] = registers(syscall, memory);
    let returned: i32;
    // SAFETY: as for a native call. rbx, which Rust reserves, is restored, and the registers that
    // this entry may clear are declared.
    unsafe {
        std::arch::asm!(
            "xchg {first}, rbx",
            "int 0x80",
            "xchg {first}, rbx",
            first = inout(reg) first => _,
            inout("eax") syscall.number as i32 => returned,
            in("rcx") second,
            in("rdx") third,
            // Where a tracer that took this for a 64-bit call would look for a path.
            in("rdi") first,
            in("rsi") first,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    Ok(returned.into())
}

#[cfg(not(target_arch = "x86_64"))]
pub fn i386(_: &Syscall) -> Result<i64> {
    anyhow::bail!("only x86-64 has the i386 entry")
}

fn memory_needed(syscall: &Syscall) -> usize {
    let sizes = syscall.arguments.iter().map(|argument| match argument {
        Argument::Number(_) => 0,
        Argument::Bytes(bytes) => bytes.len() + 1,
    });
    sizes.sum()
}

/// Copies the byte arguments into the zeroed `memory`, and gives each argument's value.
fn registers(syscall: &Syscall, mut memory: &mut [u8]) -> [i64; MOST_ARGUMENTS] {
    let mut registers = [0; MOST_ARGUMENTS];
    for (register, argument) in registers.iter_mut().zip(&syscall.arguments) {
        *register = match argument {
            Argument::Number(number) => *number,
            Argument::Bytes(bytes) => {
                let (copy, rest) = memory.split_at_mut(bytes.len() + 1);
                memory = rest;
                copy[..bytes.len()].copy_from_slice(bytes);
                copy.as_mut_ptr() as i64
            }
        };
    }
    registers
}
