//! How to make a Windows process let go.

use crate::diagnosis::case::{Case, kubectl};
use crate::model::{Command, Holder, Name, NextStep, NodePath, Pid};

/// Closes a handle from outside, with Sysinternals Handle.
pub fn close_handle(holder: &Holder) -> Option<Command> {
    let (pid, handle) = holder.pid.zip(holder.handle)?;
    let command = Command::powershell("handle.exe -accepteula -p")
        .arg(pid.to_string())
        .words("-c")
        .arg(format!("{:X}", handle.0));
    Some(command.words("-y"))
}

/// Where only one of several processes may be in the way, none should be ended on a guess.
pub fn tell_apart(path: &NodePath) -> NextStep {
    NextStep::reads(
        "see with Sysinternals Handle which handle lacks the D in its share mode, and make \
         its process close it",
        Command::powershell("handle.exe -accepteula | Select-String -SimpleMatch").path(path),
    )
}

/// For one holder. The next scan names whoever is left.
pub fn release(case: &Case, holder: &Holder) -> NextStep {
    let other_pod = holder.pod.as_ref().filter(|pod| pod.uid != *case.uid);
    let service = holder.unit.as_ref();
    let pid = holder.pid.unwrap_or(Pid::SYSTEM);
    if holder.released {
        case.await_retry()
    } else if pid == Pid::SYSTEM {
        let advice = "a driver has it open, such as a virus scanner's or the SMB server; to list \
                      the file system filters";
        NextStep::reads(advice, Command::powershell("fltmc.exe filters"))
    } else if holder.comm.as_ref().is_none_or(is_system_process) {
        let advice =
            "the node may depend on this process, so do not end it; to see which services it runs";
        NextStep::reads(
            advice,
            Command::powershell("tasklist.exe /svc /fi").arg(format!("PID eq {pid}")),
        )
    } else if let Some(delete) = other_pod.and_then(|pod| kubectl(pod, "delete")) {
        NextStep::destroys("make it close the file, or delete its pod", delete)
    } else if let Some(service) = service {
        let restart = Command::powershell("Restart-Service -Force").arg(service);
        NextStep::destroys("make it close the file, or restart its service", restart)
    } else {
        NextStep::destroys("make it close the file, or end the process", case.kill(pid))
    }
}

/// Ending one of these stops Windows, or services that have nothing to do with the pod.
fn is_system_process(comm: &Name) -> bool {
    const PROGRAMS: [&str; 9] = [
        "csrss",
        "lsass",
        "services",
        "smss",
        "svchost",
        "vmcompute",
        "vmwp",
        "wininit",
        "winlogon",
    ];
    PROGRAMS.contains(&comm.as_str().to_ascii_lowercase().trim_end_matches(".exe"))
}
