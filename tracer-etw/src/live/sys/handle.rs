//! The system's table of handles.

use std::io;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::null_mut;

use tracer_core::model::{AccessMask, HandleValue, Pid};
use windows_sys::Wdk::Foundation::NtQueryObject;
use windows_sys::Wdk::System::SystemInformation::NtQuerySystemInformation;
use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle, HANDLE};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::call::{Answer, owned};

const SYSTEM_EXTENDED_HANDLE_INFORMATION: i32 = 64;
const OBJECT_NAME_INFORMATION: i32 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub pid: Pid,
    pub value: HandleValue,
    pub access: AccessMask,
    kind: u16,
}

/// Every handle to an object of the same type as `example`. The types' numbers change from one
/// boot to the next.
pub fn all_like(example: BorrowedHandle) -> io::Result<Vec<Entry>> {
    let table = Answer::of(4 << 20, |buffer, len| {
        // SAFETY: the buffer has that length.
        unsafe {
            NtQuerySystemInformation(SYSTEM_EXTENDED_HANDLE_INFORMATION, buffer, len, null_mut())
        }
    })?;
    let (count, rows) = (table.0[0] as usize, table.0[2..].as_chunks().0);
    let entries = rows
        .iter()
        .take(count)
        .map(|&[_object, pid, value, rights, _]: &[u64; 5]| Entry {
            pid: Pid(pid as u32),
            value: HandleValue(value),
            access: AccessMask(rights as u32),
            kind: (rights >> 48) as u16,
        });
    let own = (
        Pid(std::process::id()),
        HandleValue(example.as_raw_handle().addr() as u64),
    );
    let example = entries
        .clone()
        .find(|entry| (entry.pid, entry.value) == own);
    let kind = example
        .ok_or_else(|| io::Error::other("the table lacks podhold's own handles"))?
        .kind;
    Ok(entries.filter(|entry| entry.kind == kind).collect())
}

/// A copy of another process's handle. While it is open, podhold is a holder too.
pub fn duplicate(process: &OwnedHandle, value: HandleValue) -> io::Result<OwnedHandle> {
    let (source, mut copy) = (value.0 as usize as HANDLE, null_mut());
    // SAFETY: the kernel checks `source`, and leaves it open. `copy` stays null unless it is new.
    unsafe {
        DuplicateHandle(
            process.as_raw_handle(),
            source,
            GetCurrentProcess(),
            &mut copy,
            0,
            0,
            DUPLICATE_SAME_ACCESS,
        );
        owned(copy)
    }
}

/// Not for files, on which it can hang.
pub(super) fn object_name(handle: &OwnedHandle) -> Option<String> {
    let answer = Answer::of(1024, |buffer, len| {
        // SAFETY: the handle is open, and the buffer has that length.
        unsafe {
            NtQueryObject(
                handle.as_raw_handle(),
                OBJECT_NAME_INFORMATION,
                buffer,
                len,
                null_mut(),
            )
        }
    });
    answer.ok()?.leading_text()
}
