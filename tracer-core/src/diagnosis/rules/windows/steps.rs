//! How to make a Windows process let go.

use crate::diagnosis::case::{Case, kubectl};
use crate::model::{Command, Holder, NextStep, NodePath, Pid};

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
    NextStep::new(
        "see with Sysinternals Handle which handle lacks the D in its share mode, and make its process close it",
        Command::powershell("handle.exe -accepteula | Select-String -SimpleMatch").path(path),
    )
}

/// For one holder. The next scan names whoever is left.
pub fn release(case: &Case, holder: &Holder) -> NextStep {
    let other_pod = holder.pod.as_ref().filter(|pod| pod.uid != *case.uid);
    let service = holder.unit.as_ref();
    let pid = holder.pid.unwrap_or(Pid::SYSTEM);
    if holder.released {
        let advice = "it has let go, so the next attempt will succeed; to make kubelet retry now";
        NextStep::new(advice, case.restart_kubelet())
    } else if pid == Pid::SYSTEM {
        let advice = "a driver has it open, such as a virus scanner's or the SMB server; to list the file system filters";
        NextStep::new(advice, Command::powershell("fltmc.exe filters"))
    } else if let Some(delete) = other_pod.and_then(|pod| kubectl(pod, "delete")) {
        NextStep::new("make it close the file, or delete its pod", delete)
    } else if let Some(service) = service {
        let restart = Command::powershell("Restart-Service -Force").arg(service);
        NextStep::new("make it close the file, or restart its service", restart)
    } else {
        NextStep::new("make it close the file, or end the process", case.kill(pid))
    }
}
