//! The commands of `bpf(2)` that podhold makes without aya.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::Function;
use aya_obj::generated::bpf_attach_type::BPF_TRACE_ITER;
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_TRACING;
use aya_obj::generated::{bpf_attr, bpf_cmd};

/// Runs a command that returns a descriptor.
///
/// # Safety
/// What `fill` points the attributes to must be valid, at the sizes that it gives.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the attributes are integers, and the kernel wants zero in those that are unused.
    let mut attributes: bpf_attr = unsafe { zeroed() };
    fill(&mut attributes);
    let (command, size) = (command as libc::c_int, size_of::<bpf_attr>());
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
    }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the one pointer is to a slice of that length, and any bytes are a union's member.
    unsafe {
        bpf(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_7;
            (load.btf, load.btf_size) = (btf.as_ptr() as u64, btf.len() as u32);
        })
    }
}

/// `target` is the BTF id of what it iterates over. With a `log`, the verifier explains itself.
pub fn load_iterator(
    function: &Function,
    btf: BorrowedFd,
    target: u32,
    log: Option<&mut [u8]>,
) -> io::Result<OwnedFd> {
    let functions = function.func_info.func_info_bytes();
    let lines = function.line_info.line_info_bytes();
    // SAFETY: each pointer is to a slice with that many records, which outlives the call.
    unsafe {
        bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            load.prog_type = BPF_PROG_TYPE_TRACING as u32;
            load.expected_attach_type = BPF_TRACE_ITER as u32;
            load.attach_btf_id = target;
            load.license = c"Dual MIT/GPL".as_ptr() as u64;
            let name = function.name.bytes().take(load.prog_name.len() - 1);
            for (to, byte) in load.prog_name.iter_mut().zip(name) {
                *to = byte as _;
            }
            load.insns = function.instructions.as_ptr() as u64;
            load.insn_cnt = function.instructions.len() as u32;
            load.prog_btf_fd = btf.as_raw_fd() as u32;
            load.func_info = functions.as_ptr() as u64;
            load.func_info_cnt = function.func_info.len() as u32;
            load.func_info_rec_size = function.func_info_rec_size as u32;
            if let Some(log) = log {
                (load.log_buf, load.log_size) = (log.as_mut_ptr() as u64, log.len() as u32);
                load.log_level = 1;
                load.line_info = lines.as_ptr() as u64;
                load.line_info_cnt = function.line_info.len() as u32;
                load.line_info_rec_size = function.line_info_rec_size as u32;
            }
        })
    }
}

pub fn link_iterator(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: it passes no pointer.
    unsafe {
        bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            link.attach_type = BPF_TRACE_ITER as u32;
        })
    }
}

/// The program runs as the file is read.
pub fn open_iterator(link: BorrowedFd) -> io::Result<File> {
    let fill = |attributes: &mut bpf_attr| attributes.iter_create.link_fd = link.as_raw_fd() as u32;
    // SAFETY: it passes no pointer.
    unsafe { bpf(bpf_cmd::BPF_ITER_CREATE, fill) }.map(File::from)
}

/// aya attaches only through its object, which is too large to keep.
pub fn link_tracepoint(program: BorrowedFd, tracepoint: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the one pointer is to a name that ends in NUL, and outlives the call.
    unsafe {
        bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
            let open = &mut attributes.raw_tracepoint;
            (open.name, open.prog_fd) = (tracepoint.as_ptr() as u64, program.as_raw_fd() as u32);
        })
    }
}
