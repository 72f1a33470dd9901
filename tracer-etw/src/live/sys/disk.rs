//! Virtual disks. Their library is loaded on demand, so that podhold starts without it.

use std::ffi::{CStr, c_void};
use std::io;
use std::mem::transmute;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{ERROR_INSUFFICIENT_BUFFER, HANDLE};
use windows_sys::Win32::Storage::Vhd::{
    ATTACH_VIRTUAL_DISK_FLAG_NO_DRIVE_LETTER, CREATE_VIRTUAL_DISK_PARAMETERS,
    CREATE_VIRTUAL_DISK_VERSION_2, VIRTUAL_STORAGE_TYPE, VIRTUAL_STORAGE_TYPE_DEVICE_VHDX,
    VIRTUAL_STORAGE_TYPE_VENDOR_MICROSOFT,
};
use windows_sys::Win32::System::LibraryLoader::{
    GetProcAddress, LOAD_LIBRARY_SEARCH_SYSTEM32, LoadLibraryExW,
};

use super::call::{owned, wide, win32_result};

/// Room for ten thousand disks.
const LIST_LEN: usize = 4 << 20;
const SCRATCH_DISK_LEN: u64 = 16 << 20;

type Function = unsafe extern "system" fn() -> isize;
type List = unsafe extern "system" fn(*mut u32, *mut u16) -> u32;
type Create = unsafe extern "system" fn(
    *const VIRTUAL_STORAGE_TYPE,
    *const u16,
    i32,
    *const c_void,
    i32,
    u32,
    *const CREATE_VIRTUAL_DISK_PARAMETERS,
    *const c_void,
    *mut HANDLE,
) -> u32;
type Attach =
    unsafe extern "system" fn(HANDLE, *const c_void, i32, u32, *const c_void, *const c_void) -> u32;

fn function(name: &CStr) -> io::Result<Function> {
    // SAFETY: both names end in a NUL. The library is the system's, and is never unloaded.
    let found = unsafe {
        let library = LoadLibraryExW(
            wide("virtdisk.dll").as_ptr(),
            null_mut(),
            LOAD_LIBRARY_SEARCH_SYSTEM32,
        );
        (!library.is_null()).then(|| GetProcAddress(library, name.as_ptr().cast()))
    };
    found
        .flatten()
        .ok_or_else(|| io::Error::other(format!("virtdisk.dll has no {}", name.to_string_lossy())))
}

/// The files of the attached disks. None of them is opened for this.
pub fn attached() -> io::Result<Vec<String>> {
    let list = function(c"GetAllAttachedVirtualDiskPhysicalPaths")?;
    let mut len = 64 << 10;
    loop {
        let (mut units, mut stated_len) = (vec![0; len / 2], len as u32);
        // SAFETY: that is its signature, and the buffer has that many bytes.
        let code =
            unsafe { transmute::<Function, List>(list)(&mut stated_len, units.as_mut_ptr()) };
        if code != ERROR_INSUFFICIENT_BUFFER || len == LIST_LEN {
            win32_result(code)?;
            let paths = units
                .split(|unit| *unit == 0)
                .take_while(|path| !path.is_empty());
            return Ok(paths.map(String::from_utf16_lossy).collect());
        }
        len = LIST_LEN;
    }
}

/// A new, empty disk that is attached until this is dropped or the process ends.
pub struct ScratchDisk {
    _handle: OwnedHandle,
}

impl ScratchDisk {
    /// Fails if the file exists.
    pub fn attach(path: &Path) -> io::Result<Self> {
        let (create, attach) = (
            function(c"CreateVirtualDisk")?,
            function(c"AttachVirtualDisk")?,
        );
        let kind = VIRTUAL_STORAGE_TYPE {
            DeviceId: VIRTUAL_STORAGE_TYPE_DEVICE_VHDX,
            VendorId: VIRTUAL_STORAGE_TYPE_VENDOR_MICROSOFT,
        };
        let mut parameters = CREATE_VIRTUAL_DISK_PARAMETERS {
            Version: CREATE_VIRTUAL_DISK_VERSION_2,
            ..Default::default()
        };
        parameters.Anonymous.Version2.MaximumSize = SCRATCH_DISK_LEN;
        let (path, mut handle) = (wide(path), null_mut());
        // SAFETY: those are their signatures, every pointer is valid or may be null, and the
        // handle is new.
        unsafe {
            let create = transmute::<Function, Create>(create);
            win32_result(create(
                &kind,
                path.as_ptr(),
                0,
                null(),
                0,
                0,
                &parameters,
                null(),
                &mut handle,
            ))?;
            let handle = owned(handle)?;
            let attach = transmute::<Function, Attach>(attach);
            win32_result(attach(
                handle.as_raw_handle(),
                null(),
                ATTACH_VIRTUAL_DISK_FLAG_NO_DRIVE_LETTER,
                0,
                null(),
                null(),
            ))?;
            Ok(Self { _handle: handle })
        }
    }
}
