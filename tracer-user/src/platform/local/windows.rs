//! A named pipe and a directory that only SYSTEM and administrators can open.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::Path;
use std::time::Duration;
use std::{fs, mem, ptr};

use tokio::net::windows::named_pipe::{
    ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions,
};
use windows_sys::Win32::Foundation::{
    ERROR_PIPE_BUSY, GENERIC_WRITE, INVALID_HANDLE_VALUE, LocalFree,
};
use windows_sys::Win32::Security::Authorization::{
    ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo, SDDL_REVISION_1,
    SE_KERNEL_OBJECT,
};
use windows_sys::Win32::Security::{
    EqualSid, GetTokenInformation, IsWellKnownSid, OWNER_SECURITY_INFORMATION,
    PSECURITY_DESCRIPTOR, PSID, SECURITY_ATTRIBUTES, TOKEN_USER, TokenUser,
    WinBuiltinAdministratorsSid, WinLocalSystemSid,
};
use windows_sys::Win32::Storage::FileSystem::{
    CREATE_NEW, CreateDirectoryW, CreateFileW, FILE_ATTRIBUTE_NORMAL, FILE_FLAG_BACKUP_SEMANTICS,
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_DELETE, READ_CONTROL,
};

/// Owned by the administrators, who have full access with SYSTEM. Nothing is inherited.
const PIPE_ACCESS: &str = "O:BAD:P(A;;GA;;;SY)(A;;GA;;;BA)";
const DIRECTORY_ACCESS: &str = "O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)";
/// Only its owner has access, who for an elevated process is the administrators.
const FILE_ACCESS: &str = "D:P(A;;FA;;;OW)";

pub type LocalStream = NamedPipeServer;

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// A security descriptor that the system has allocated.
struct Descriptor(PSECURITY_DESCRIPTOR);

impl Descriptor {
    fn parse(access: &str) -> io::Result<Self> {
        let mut descriptor = ptr::null_mut();
        // SAFETY: the text ends in NUL, and the size is optional.
        let is_parsed = unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                wide(access).as_ptr(),
                SDDL_REVISION_1,
                &raw mut descriptor,
                ptr::null_mut(),
            )
        };
        match is_parsed {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(Self(descriptor)),
        }
    }

    fn attributes(&self) -> SECURITY_ATTRIBUTES {
        SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: self.0,
            bInheritHandle: 0,
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is null or came from a call that asks for `LocalFree`, and is freed once.
        unsafe { LocalFree(self.0) };
    }
}

pub fn create_private_directory(path: &Path) -> io::Result<()> {
    // Any user can make a folder in ProgramData, and plant links in it for SYSTEM to write through.
    if path.symlink_metadata().is_ok() {
        return match is_trusted(path)? {
            true => Ok(()),
            false => Err(io::Error::other(
                "neither SYSTEM nor Administrators own it; remove it, or choose another with --state-dir",
            )),
        };
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let descriptor = Descriptor::parse(DIRECTORY_ACCESS)?;
    // SAFETY: the path ends in NUL, and the descriptor outlives the call.
    match unsafe { CreateDirectoryW(wide(path).as_ptr(), &descriptor.attributes()) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// It fails if `path` exists, also as a link. It can be renamed while it is open.
pub fn create_private_file(path: &Path) -> io::Result<fs::File> {
    let descriptor = Descriptor::parse(FILE_ACCESS)?;
    // SAFETY: the path ends in NUL, the descriptor outlives the call, and the template is optional.
    let handle = unsafe {
        CreateFileW(
            wide(path).as_ptr(),
            GENERIC_WRITE,
            FILE_SHARE_DELETE,
            &descriptor.attributes(),
            CREATE_NEW,
            FILE_ATTRIBUTE_NORMAL | FILE_FLAG_OPEN_REPARSE_POINT,
            ptr::null_mut(),
        )
    };
    if handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the handle is open, and nothing else owns it.
    Ok(unsafe { fs::File::from_raw_handle(handle) })
}

/// It always has one instance waiting, so the pipe's name is never free for another to take.
pub struct LocalListener {
    name: OsString,
    waiting: NamedPipeServer,
}

fn instance(name: &OsStr, is_first: bool) -> io::Result<NamedPipeServer> {
    let descriptor = Descriptor::parse(PIPE_ACCESS)?;
    let mut attributes = descriptor.attributes();
    let mut options = ServerOptions::new();
    options
        .first_pipe_instance(is_first)
        .reject_remote_clients(true);
    // SAFETY: the attributes are valid, and their descriptor outlives the call.
    unsafe { options.create_with_security_attributes_raw(name, (&raw mut attributes).cast()) }
}

impl LocalListener {
    pub async fn bind(path: &Path) -> io::Result<Self> {
        let name = path.as_os_str().to_owned();
        if !name
            .to_string_lossy()
            .to_lowercase()
            .replace('/', "\\")
            .starts_with(r"\\.\pipe\")
        {
            return Err(io::Error::other(r"a pipe's name begins with \\.\pipe\"));
        }
        let taken = || io::Error::other("another daemon is already listening there");
        if ClientOptions::new().open(&name).is_ok() {
            return Err(taken());
        }
        let waiting = instance(&name, true).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => taken(),
            _ => error,
        })?;
        Ok(Self { name, waiting })
    }

    pub async fn accept(&mut self) -> io::Result<NamedPipeServer> {
        let connected = self.waiting.connect().await;
        let stream = mem::replace(&mut self.waiting, instance(&self.name, false)?);
        connected.map(|()| stream)
    }
}

/// Any user can make a pipe, and a verdict holds commands that an administrator will paste.
pub async fn connect_to_daemon(path: &Path) -> io::Result<NamedPipeClient> {
    loop {
        match ClientOptions::new().open(path) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY as i32) => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Ok(pipe) if !has_owner(&pipe, is_administrative)? => {
                return Err(io::Error::other("the pipe is another user's"));
            }
            opened => return opened,
        }
    }
}

/// Whether the administrators, SYSTEM or podhold's own user own a file, or a link itself.
pub fn is_trusted(path: &Path) -> io::Result<bool> {
    let file = fs::File::options()
        .access_mode(READ_CONTROL)
        .custom_flags(FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT)
        .open(path)?;
    has_owner(&file, |owner| {
        is_administrative(owner) || is_own_user(owner)
    })
}

fn is_administrative(owner: PSID) -> bool {
    // SAFETY: `has_owner` gives a valid SID.
    let is = |kind| unsafe { IsWellKnownSid(owner, kind) != 0 };
    is(WinBuiltinAdministratorsSid) || is(WinLocalSystemSid)
}

fn is_own_user(owner: PSID) -> bool {
    /// What `GetCurrentProcessToken` gives.
    const OWN_TOKEN: isize = -4;
    let (mut answer, mut len) = ([0_u64; 16], 0);
    // SAFETY: the buffer is aligned, and holds a `TOKEN_USER` with the longest SID.
    unsafe {
        let (token, room) = (OWN_TOKEN as _, size_of_val(&answer) as u32);
        GetTokenInformation(
            token,
            TokenUser,
            answer.as_mut_ptr().cast(),
            room,
            &raw mut len,
        ) != 0
            && EqualSid((*answer.as_ptr().cast::<TOKEN_USER>()).User.Sid, owner) != 0
    }
}

fn has_owner(object: &impl AsRawHandle, is_wanted: impl Fn(PSID) -> bool) -> io::Result<bool> {
    let (mut owner, mut descriptor) = (ptr::null_mut(), Descriptor(ptr::null_mut()));
    // SAFETY: the handle is open, and the parts that are not asked for may be null.
    let error = unsafe {
        GetSecurityInfo(
            object.as_raw_handle(),
            SE_KERNEL_OBJECT,
            OWNER_SECURITY_INFORMATION,
            &raw mut owner,
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
            &raw mut descriptor.0,
        )
    };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error as i32));
    }
    // The owner lies in the descriptor, which is still there.
    Ok(!owner.is_null() && is_wanted(owner))
}

/// Whether podhold's loopback is the node's, as it is for a service and a HostProcess pod.
pub fn shares_network() -> bool {
    true
}
