//! Questions about files. Any of them can hang.

use std::fs::{self, File};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracer_core::model::{NodePath, Pid};
use tracer_core::node::layout::NodeFiles;
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_COMPLETE_IF_OPLOCKED, FILE_OPEN_FOR_BACKUP_INTENT, FILE_OPEN_REPARSE_POINT,
    FileProcessIdsUsingFileInformation, NtOpenFile, NtQueryInformationFile,
};
use windows_sys::Win32::Foundation::{
    INVALID_HANDLE_VALUE, NTSTATUS, STATUS_DELETE_PENDING, STATUS_NOT_SUPPORTED,
    STATUS_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_FLAG_BACKUP_SEMANTICS, FILE_NAME_NORMALIZED, FILE_NAME_OPENED,
    FILE_READ_ATTRIBUTES, FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE, FILE_STANDARD_INFO,
    FILE_TYPE_DISK, FileStandardInfo, FindClose, FindFirstFileW, GetFileInformationByHandleEx,
    GetFileType, GetFinalPathNameByHandleW, VOLUME_NAME_DOS, VOLUME_NAME_NT, WIN32_FIND_DATAW,
};
use windows_sys::Win32::System::IO::IO_STATUS_BLOCK;

use super::call::{Answer, MAX_PATH_LEN, nt_error, open_by_name, text, wide};

/// For the standard library, whatever its length and its last characters.
pub fn os_path(path: &NodePath) -> PathBuf {
    let text = path.to_text();
    PathBuf::from(match text.strip_prefix('\\') {
        None => format!(r"\\?\{text}"),
        Some(server) if server.starts_with('\\') => format!(r"\\?\UNC{server}"),
        Some(_) => format!(r"\\?\GLOBALROOT{text}"),
    })
}

/// The node's files, as a survey reads them.
pub struct Files;

impl NodeFiles for Files {
    fn list(&self, directory: &NodePath) -> io::Result<Vec<Vec<u8>>> {
        let name = |entry: io::Result<fs::DirEntry>| {
            Ok(entry?.file_name().to_string_lossy().as_bytes().to_vec())
        };
        fs::read_dir(os_path(directory))?.map(name).collect()
    }

    fn read(&self, file: &NodePath) -> io::Result<Vec<u8>> {
        fs::read(os_path(file))
    }

    /// A volume is a directory or a link, and a survey enters neither.
    fn is_mount_point(&self, _: &NodePath) -> bool {
        false
    }

    fn has_mandatory_sharing(&self) -> bool {
        true
    }
}

fn final_path(handle: BorrowedHandle, flags: u32) -> Option<String> {
    [512, MAX_PATH_LEN].into_iter().find_map(|room| {
        let mut units = vec![0; room];
        // SAFETY: the handle is open, and the buffer has that length.
        let len = unsafe {
            GetFinalPathNameByHandleW(
                handle.as_raw_handle(),
                units.as_mut_ptr(),
                room as u32,
                flags,
            )
        };
        (1..room).contains(&(len as usize)).then(|| text(&units))
    })
}

/// Where a directory really is: its NT name, and its DOS name if it has one.
pub fn real_names(directory: &Path) -> io::Result<(Option<String>, Option<String>)> {
    let mut options = File::options();
    let directory = options
        .access_mode(0)
        .custom_flags(FILE_FLAG_BACKUP_SEMANTICS)
        .open(directory)?;
    let name = |volume| final_path(directory.as_handle(), volume);
    Ok((name(VOLUME_NAME_NT), name(VOLUME_NAME_DOS)))
}

/// The NT name of what a handle has open, unless that is a pipe, a socket or a device.
pub fn name_on_disk(handle: &OwnedHandle) -> Option<String> {
    // SAFETY: the handle is open.
    if unsafe { GetFileType(handle.as_raw_handle()) } != FILE_TYPE_DISK {
        return None;
    }
    let name = |form| final_path(handle.as_handle(), VOLUME_NAME_NT | form);
    // The normalised name costs a look-up for each directory, and fails for a deleted file.
    match name(FILE_NAME_OPENED) {
        Some(opened) if !opened.contains('~') => Some(opened),
        opened => name(FILE_NAME_NORMALIZED).or(opened),
    }
}

pub fn is_delete_pending(handle: &OwnedHandle) -> bool {
    let mut info = FILE_STANDARD_INFO::default();
    let len = size_of_val(&info) as u32;
    // SAFETY: the handle is open, and `info` is what that class fills.
    let is_known = unsafe {
        GetFileInformationByHandleEx(
            handle.as_raw_handle(),
            FileStandardInfo,
            (&raw mut info).cast(),
            len,
        )
    };
    is_known != 0 && info.DeletePending
}

/// Opens a link itself, shares everything, and waits for no oplock.
fn open(path: &NodePath, access: u32) -> Result<OwnedHandle, NTSTATUS> {
    if path.components().next() == Some(b"unc") {
        return Err(STATUS_NOT_SUPPORTED);
    }
    let name = os_path(path)
        .to_string_lossy()
        .replacen(r"\\?\", r"\??\", 1);
    let share = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    let options = FILE_OPEN_REPARSE_POINT | FILE_OPEN_FOR_BACKUP_INTENT | FILE_COMPLETE_IF_OPLOCKED;
    let mut status = IO_STATUS_BLOCK::default();
    // SAFETY: every pointer is valid for the call, which stores a new handle if it succeeds.
    unsafe {
        open_by_name(&name, |handle, name| {
            NtOpenFile(handle, access, name, &mut status, share, options)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deletability {
    Allowed,
    /// A handle does not share deletion.
    Denied,
    Pending,
}

/// Takes the right to delete, as a removal's first step does, and gives it back unused.
pub fn deletability(path: &NodePath) -> Option<Deletability> {
    match open(path, DELETE) {
        Ok(_) => Some(Deletability::Allowed),
        Err(STATUS_SHARING_VIOLATION) => Some(Deletability::Denied),
        Err(STATUS_DELETE_PENDING) => Some(Deletability::Pending),
        Err(_) => None,
    }
}

/// Who has a file open or mapped. Only this names System and protected processes.
pub fn users(path: &NodePath) -> io::Result<Vec<Pid>> {
    let file = open(path, FILE_READ_ATTRIBUTES).map_err(nt_error)?;
    let mut status = IO_STATUS_BLOCK::default();
    let answer = Answer::of(4096, |buffer, len| {
        // SAFETY: the handle is open, and the buffer has that length. The I/O manager answers
        // this class itself, before it returns.
        unsafe {
            NtQueryInformationFile(
                file.as_raw_handle(),
                &mut status,
                buffer,
                len,
                FileProcessIdsUsingFileInformation,
            )
        }
    })?;
    let pids = answer.0[1..].iter().take(answer.0[0] as u32 as usize);
    Ok(pids.map(|pid| Pid(*pid as u32)).collect())
}

/// The long name of a directory's entry.
pub fn long_name(path: &NodePath) -> Option<String> {
    let mut found = WIN32_FIND_DATAW::default();
    // SAFETY: the name ends in a NUL, and the search is closed only if it began.
    unsafe {
        let search = FindFirstFileW(wide(os_path(path)).as_ptr(), &mut found);
        (search != INVALID_HANDLE_VALUE).then(|| FindClose(search))?;
    }
    Some(text(&found.cFileName))
}
