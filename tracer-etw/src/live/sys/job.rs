//! Job objects, which are to a Windows container what a cgroup is on Linux.

use std::collections::HashMap;
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};

use tracer_core::model::{ContainerId, Pid};
use windows_sys::Wdk::Foundation::OBJECT_ATTRIBUTES;
use windows_sys::Win32::Foundation::{
    ERROR_MORE_DATA, HANDLE, NTSTATUS, STATUS_BUFFER_OVERFLOW, STATUS_UNSUCCESSFUL,
};
use windows_sys::Win32::System::JobObjects::{
    CreateJobObjectW, JobObjectBasicProcessIdList, OpenJobObjectW, QueryInformationJobObject,
};

use super::call::{Answer, nt_error, open_by_name, owned, wide};
use super::{handle, process};

const JOB_OBJECT_QUERY: u32 = 0x4;
/// The names that hcsshim gives to a container's job, and to a HostProcess container's.
const PREFIXES: [&str; 2] = ["Container_", "JobContainer_"];

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtOpenJobObject(job: *mut HANDLE, access: u32, name: *const OBJECT_ATTRIBUTES) -> NTSTATUS;
}

/// Fails as not found if the container has no job. Only SYSTEM may open one by its name.
pub fn members_of(id: &ContainerId) -> io::Result<Vec<Pid>> {
    let [silo, host_process] = PREFIXES;
    // SAFETY: every pointer is valid for the call, which stores a new handle if it succeeds.
    let job = unsafe {
        open_by_name(&format!(r"\{silo}{id}"), |job, name| {
            NtOpenJobObject(job, JOB_OBJECT_QUERY, name)
        })
    };
    let job = match job.map_err(nt_error) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let name = wide(format!(r"Global\{host_process}{id}"));
            // SAFETY: the name ends in a NUL, and the handle is new.
            unsafe { owned(OpenJobObjectW(JOB_OBJECT_QUERY, 0, name.as_ptr())) }
        }
        job => job,
    };
    members(&job?)
}

/// The members of the containers' jobs that these processes have open. An administrator may
/// read a job this way.
pub fn members_through(keepers: &[Pid]) -> io::Result<HashMap<ContainerId, Vec<Pid>>> {
    // SAFETY: both pointers may be null, and the handle is new.
    let example = unsafe { owned(CreateJobObjectW(null(), null())) }?;
    let mut jobs = handle::all_like(example.as_handle())?;
    jobs.retain(|job| keepers.contains(&job.pid));
    let read = |entry: &handle::Entry| {
        let job =
            handle::duplicate(&process::open_for_handles(entry.pid).ok()?, entry.value).ok()?;
        let name = handle::object_name(&job)?;
        let name = name.rsplit('\\').next()?;
        let id = PREFIXES
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix))?;
        ContainerId::parse(id).zip(members(&job).ok())
    };
    Ok(jobs.iter().filter_map(read).collect())
}

fn members(job: &OwnedHandle) -> io::Result<Vec<Pid>> {
    let answer = Answer::of(4096, |buffer, len| {
        // SAFETY: the handle is open, and the buffer has that length.
        match unsafe {
            QueryInformationJobObject(
                job.as_raw_handle(),
                JobObjectBasicProcessIdList,
                buffer,
                len,
                null_mut(),
            )
        } {
            0 if io::Error::last_os_error().raw_os_error() == Some(ERROR_MORE_DATA as i32) => {
                STATUS_BUFFER_OVERFLOW
            }
            0 => STATUS_UNSUCCESSFUL,
            _ => 0,
        }
    })?;
    let pids = answer.0[1..].iter().take((answer.0[0] >> 32) as usize);
    Ok(pids.map(|pid| Pid(*pid as u32)).collect())
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use windows_sys::Win32::System::JobObjects::AssignProcessToJobObject;

    use super::*;

    #[test]
    fn a_job_is_read_by_its_name_and_through_its_keeper() {
        let own = Pid(std::process::id());
        let id = ContainerId::parse(format!("test{own}")).unwrap();
        assert_eq!(members_of(&id).unwrap_err().kind(), io::ErrorKind::NotFound);

        let name = wide(format!(r"Global\JobContainer_{id}"));
        // SAFETY: the name ends in a NUL, and the handle is new.
        let job = unsafe { owned(CreateJobObjectW(null(), name.as_ptr())) }.unwrap();
        let mut shell = Command::new("cmd.exe");
        let mut member = shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        // SAFETY: both handles are open.
        let is_assigned =
            unsafe { AssignProcessToJobObject(job.as_raw_handle(), member.as_raw_handle()) };
        assert_ne!(is_assigned, 0);
        let found = (members_of(&id), members_through(&[own]));
        member.kill().unwrap();
        member.wait().unwrap();
        assert_eq!(found.0.unwrap(), [Pid(member.id())]);
        assert_eq!(found.1.unwrap()[&id], [Pid(member.id())]);
    }
}
