//! Processes.

use std::io;
use std::mem::MaybeUninit;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;

use jiff::Timestamp;
use tracer_core::model::{Name, Pid};
use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemProcessInformation,
};
use windows_sys::Wdk::System::Threading::{
    NtQueryInformationProcess, ProcessCommandLineInformation,
};
use windows_sys::Win32::System::Memory::{
    MEM_IMAGE, MEM_MAPPED, MEMORY_BASIC_INFORMATION, VirtualQueryEx,
};
use windows_sys::Win32::System::ProcessStatus::K32GetMappedFileNameW;
use windows_sys::Win32::System::Threading::{
    OpenProcess, PROCESS_DUP_HANDLE, PROCESS_NAME_NATIVE, PROCESS_QUERY_INFORMATION,
    PROCESS_QUERY_LIMITED_INFORMATION, QueryFullProcessImageNameW,
};

use super::call::{Answer, MAX_PATH_LEN, owned, text};
use crate::cursor::Cursor;
use crate::filetime;

#[derive(Clone, Debug)]
pub struct Listed {
    pub pid: Pid,
    /// It may have exited, and its pid be another's.
    pub parent: Pid,
    pub name: Name,
    pub started: Timestamp,
    pub thread_count: u32,
}

impl Listed {
    pub fn is(&self, program: &str) -> bool {
        self.name.as_str().eq_ignore_ascii_case(program)
    }
}

pub fn list() -> io::Result<Vec<Listed>> {
    let answer = Answer::of(1 << 20, |buffer, len| {
        // SAFETY: the buffer has that length.
        unsafe { NtQuerySystemInformation(SystemProcessInformation, buffer, len, null_mut()) }
    })?;
    let field = |entry: usize, offset: usize| Cursor::at(answer.bytes(), entry + offset);
    let next =
        |entry: &usize| Some(entry + field(*entry, 0).u32().filter(|len| *len > 0)? as usize);
    let read = |entry| {
        Some(Listed {
            thread_count: field(entry, 4).u32()?,
            started: filetime::timestamp(field(entry, 32).u64()?).unwrap_or_default(),
            // The idle process has no name.
            name: Name::new(answer.text_at(field(entry, 64).u64()?)?),
            pid: Pid(field(entry, 80).u32()?),
            parent: Pid(field(entry, 88).u32()?),
        })
    };
    Ok(std::iter::successors(Some(0), next)
        .filter_map(read)
        .collect())
}

fn open(pid: Pid, access: u32) -> io::Result<OwnedHandle> {
    // SAFETY: it takes no pointer, and the handle is new.
    unsafe { owned(OpenProcess(access, 0, pid.0)) }
}

pub fn open_for_handles(pid: Pid) -> io::Result<OwnedHandle> {
    open(pid, PROCESS_DUP_HANDLE)
}

/// The NT name of its program.
pub fn program(pid: Pid) -> Option<String> {
    let process = open(pid, PROCESS_QUERY_LIMITED_INFORMATION).ok()?;
    let (mut units, mut len) = (vec![0; MAX_PATH_LEN], MAX_PATH_LEN as u32);
    // SAFETY: the handle is open, and the buffer has that length.
    let is_known = unsafe {
        QueryFullProcessImageNameW(
            process.as_raw_handle(),
            PROCESS_NAME_NATIVE,
            units.as_mut_ptr(),
            &mut len,
        )
    };
    (is_known != 0).then(|| text(&units))
}

pub fn command_line(pid: Pid) -> Option<String> {
    let process = open(pid, PROCESS_QUERY_LIMITED_INFORMATION).ok()?;
    let answer = Answer::of(4 * MAX_PATH_LEN, |buffer, len| {
        // SAFETY: the handle is open, and the buffer has that length.
        unsafe {
            NtQueryInformationProcess(
                process.as_raw_handle(),
                ProcessCommandLineInformation,
                buffer,
                len,
                null_mut(),
            )
        }
    });
    answer.ok()?.leading_text()
}

/// The NT names of its libraries and mapped files, which need no handle to stay in use.
pub fn mapped_files(pid: Pid) -> Vec<String> {
    let Ok(process) = open(pid, PROCESS_QUERY_INFORMATION) else {
        return Vec::new();
    };
    let region_at = |address: usize| {
        let mut region = MaybeUninit::<MEMORY_BASIC_INFORMATION>::uninit();
        let len = size_of_val(&region);
        // SAFETY: the address is only looked up, and `region` is read only once it is filled.
        unsafe {
            let filled = VirtualQueryEx(
                process.as_raw_handle(),
                address as *const _,
                region.as_mut_ptr(),
                len,
            );
            (filled == len).then(|| region.assume_init())
        }
    };
    let regions = std::iter::successors(region_at(0), |region| {
        region_at(
            region
                .BaseAddress
                .addr()
                .checked_add(region.RegionSize.max(1))?,
        )
    });
    let views = regions.filter(|region| {
        [MEM_IMAGE, MEM_MAPPED].contains(&region.Type)
            && region.BaseAddress == region.AllocationBase
    });
    let mut units = vec![0; MAX_PATH_LEN];
    let names = views.filter_map(|view| {
        // SAFETY: the address is only looked up, and the buffer has that length.
        let len = unsafe {
            K32GetMappedFileNameW(
                process.as_raw_handle(),
                view.BaseAddress,
                units.as_mut_ptr(),
                MAX_PATH_LEN as u32,
            )
        };
        (len > 0).then(|| text(&units))
    });
    names.collect()
}
