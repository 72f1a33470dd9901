//! The machine: its version, name, drives and services, and podhold's rights on it.

use std::collections::HashMap;
use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::{null, null_mut};

use tracer_core::model::{Name, Pid};
use windows_sys::Wdk::System::SystemServices::RtlGetVersion;
use windows_sys::Win32::Foundation::{GetLastError, LUID};
use windows_sys::Win32::Security::{
    AdjustTokenPrivileges, LUID_AND_ATTRIBUTES, SE_PRIVILEGE_ENABLED, TOKEN_ADJUST_PRIVILEGES,
    TOKEN_PRIVILEGES,
};
use windows_sys::Win32::Storage::FileSystem::{GetVolumeNameForVolumeMountPointW, QueryDosDeviceW};
use windows_sys::Win32::System::Services::{
    CloseServiceHandle, ENUM_SERVICE_STATUS_PROCESSW, EnumServicesStatusExW, OpenSCManagerW,
    SC_ENUM_PROCESS_INFO, SC_MANAGER_ENUMERATE_SERVICE, SERVICE_ACTIVE, SERVICE_WIN32,
};
use windows_sys::Win32::System::SystemInformation::{
    ComputerNameDnsHostname, GetComputerNameExW, OSVERSIONINFOW,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::call::{Answer, owned, text, wide, win32_result};

const SE_DEBUG_PRIVILEGE: u32 = 20;
/// The most that the service manager returns at once.
const SERVICE_LIST_LEN: usize = 256 << 10;

/// Such as 17763 on Server 2019.
pub fn build() -> u32 {
    let mut version = OSVERSIONINFOW {
        dwOSVersionInfoSize: size_of::<OSVERSIONINFOW>() as u32,
        ..OSVERSIONINFOW::default()
    };
    // SAFETY: the structure states its own size.
    unsafe { RtlGetVersion(&mut version) };
    version.dwBuildNumber
}

pub fn host_name() -> String {
    let mut units = [0; 256];
    let mut len = units.len() as u32;
    // SAFETY: the buffer has that length.
    unsafe { GetComputerNameExW(ComputerNameDnsHostname, units.as_mut_ptr(), &mut len) };
    text(&units)
}

/// Lets podhold look at other users' processes. Only administrators and SYSTEM may.
pub fn enable_debug_privilege() -> io::Result<()> {
    let privileges = TOKEN_PRIVILEGES {
        PrivilegeCount: 1,
        Privileges: [LUID_AND_ATTRIBUTES {
            Luid: LUID {
                LowPart: SE_DEBUG_PRIVILEGE,
                HighPart: 0,
            },
            Attributes: SE_PRIVILEGE_ENABLED,
        }],
    };
    let mut token = null_mut();
    // SAFETY: every pointer is valid or may be null, and `token` stays null unless it is new.
    unsafe {
        OpenProcessToken(GetCurrentProcess(), TOKEN_ADJUST_PRIVILEGES, &mut token);
        let token = owned(token)?;
        // It also succeeds where the privilege is not held, and says so in the last error.
        AdjustTokenPrivileges(
            token.as_raw_handle(),
            0,
            &privileges,
            0,
            null_mut(),
            null_mut(),
        );
        win32_result(GetLastError())
    }
}

/// The other names of each local drive, each with the drive.
pub fn drive_names() -> Vec<(String, String)> {
    let mut names = Vec::new();
    // The system drive comes first, in case a volume has two letters.
    for drive in ('C'..='Z').map(|letter| format!("{letter}:")) {
        let mut units = [0; 512];
        // SAFETY: the name ends in a NUL, and the buffer has that length.
        unsafe {
            QueryDosDeviceW(
                wide(&drive).as_ptr(),
                units.as_mut_ptr(),
                units.len() as u32,
            )
        };
        let device = text(&units);
        // Others are `subst` and network drives, which the kernel never names.
        if !device.starts_with(r"\Device\Harddisk") {
            continue;
        }
        names.push((device, drive.clone()));
        let root = wide(format!(r"{drive}\"));
        // SAFETY: as above.
        if unsafe {
            GetVolumeNameForVolumeMountPointW(root.as_ptr(), units.as_mut_ptr(), units.len() as u32)
        } != 0
        {
            names.push((text(&units), drive));
        }
    }
    names
}

/// The service of each process that runs just one.
pub fn services() -> HashMap<Pid, Name> {
    let mut answer = Answer(vec![0; SERVICE_LIST_LEN / 8]);
    let (mut needed, mut count) = (0, 0);
    // SAFETY: the buffer has that length and is aligned. The call fills `count` entries at its
    // start, also where more are left.
    let entries: &[ENUM_SERVICE_STATUS_PROCESSW] = unsafe {
        let manager = OpenSCManagerW(null(), null(), SC_MANAGER_ENUMERATE_SERVICE);
        if !manager.is_null() {
            let (buffer, len) = (answer.0.as_mut_ptr().cast(), SERVICE_LIST_LEN as u32);
            EnumServicesStatusExW(
                manager,
                SC_ENUM_PROCESS_INFO,
                SERVICE_WIN32,
                SERVICE_ACTIVE,
                buffer,
                len,
                &mut needed,
                &mut count,
                null_mut(),
                null(),
            );
            CloseServiceHandle(manager);
        }
        std::slice::from_raw_parts(answer.0.as_ptr().cast(), count as usize)
    };
    let mut services = HashMap::new();
    for entry in entries {
        let name = answer
            .text_at(entry.lpServiceName.addr() as u64)
            .map(Name::new);
        let pid = Pid(entry.ServiceStatusProcess.dwProcessId);
        services
            .entry(pid)
            .and_modify(|shared| *shared = None)
            .or_insert(name);
    }
    services
        .into_iter()
        .filter_map(|(pid, name)| Some((pid, name?)))
        .collect()
}
