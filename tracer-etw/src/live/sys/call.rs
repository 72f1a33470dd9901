//! Strings, handles and errors, as every Windows call takes and gives them.

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};

use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Win32::Foundation::{
    HANDLE, INVALID_HANDLE_VALUE, NTSTATUS, OBJ_CASE_INSENSITIVE, RtlNtStatusToDosError,
    STATUS_BUFFER_OVERFLOW, STATUS_BUFFER_TOO_SMALL, STATUS_INFO_LENGTH_MISMATCH, UNICODE_STRING,
};

use crate::cursor::Cursor;

/// The longest path, in UTF-16 units with its NUL.
pub const MAX_PATH_LEN: usize = 32_768;
/// A table of 25 million handles.
const MAX_ANSWER_LEN: usize = 1 << 30;

pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// Up to the first NUL.
pub fn text(units: &[u16]) -> String {
    String::from_utf16_lossy(units.split(|unit| *unit == 0).next().unwrap_or_default())
}

/// Takes what a call has just returned, or its error.
///
/// # Safety
/// Nothing else may close `handle`.
pub unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and the caller gives it up.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

pub fn win32_result(code: u32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code as i32)),
    }
}

pub fn nt_error(status: NTSTATUS) -> io::Error {
    // SAFETY: it takes any value.
    io::Error::from_raw_os_error(unsafe { RtlNtStatusToDosError(status) } as i32)
}

/// Opens what has the NT name `name`, with `open`.
///
/// # Safety
/// If `open` succeeds, it must have stored a new handle.
pub unsafe fn open_by_name(
    name: &str,
    open: impl FnOnce(*mut HANDLE, *const OBJECT_ATTRIBUTES) -> NTSTATUS,
) -> Result<OwnedHandle, NTSTATUS> {
    let mut units: Vec<u16> = name.encode_utf16().collect();
    let len = u16::try_from(2 * units.len()).map_err(|_| STATUS_BUFFER_OVERFLOW)?;
    let name = UNICODE_STRING {
        Length: len,
        MaximumLength: len,
        Buffer: units.as_mut_ptr(),
    };
    let attributes = OBJECT_ATTRIBUTES {
        Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
        ObjectName: &name,
        Attributes: OBJ_CASE_INSENSITIVE,
        ..OBJECT_ATTRIBUTES::default()
    };
    let mut handle = std::ptr::null_mut();
    match open(&mut handle, &attributes) {
        // SAFETY: the caller vouches that it is new.
        0.. => Ok(unsafe { OwnedHandle::from_raw_handle(handle) }),
        status => Err(status),
    }
}

/// The answer to a query of unknown length, aligned for any structure.
pub struct Answer(pub Vec<u64>);

impl Answer {
    /// Repeats `query` with more room until that is enough.
    pub fn of(
        first_len: usize,
        mut query: impl FnMut(*mut std::ffi::c_void, u32) -> NTSTATUS,
    ) -> io::Result<Self> {
        let mut len = first_len;
        loop {
            let mut words = vec![0; len / 8];
            match query(words.as_mut_ptr().cast(), len as u32) {
                0.. => return Ok(Self(words)),
                STATUS_INFO_LENGTH_MISMATCH | STATUS_BUFFER_TOO_SMALL | STATUS_BUFFER_OVERFLOW
                    if len < MAX_ANSWER_LEN =>
                {
                    len *= 4
                }
                status => return Err(nt_error(status)),
            }
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it is the same memory, and any bytes are valid.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), 8 * self.0.len()) }
    }

    /// The text at an address that the answer gives, if that lies within it.
    pub fn text_at(&self, address: u64) -> Option<String> {
        let offset = (address as usize).checked_sub(self.0.as_ptr().addr())?;
        Cursor::at(self.bytes(), offset)
            .wide_text()
            .map(String::from)
    }

    /// The text of an answer that begins with a `UNICODE_STRING`.
    pub fn leading_text(&self) -> Option<String> {
        self.text_at(*self.0.get(1)?)
    }
}

const _: () = assert!(
    size_of::<usize>() == 8,
    "the answers are read in their 64-bit layout"
);
