//! How to make a Windows process let go.

use crate::diagnosis::case::Case;
use crate::model::{Command, Holder, Name, NextStep, NodePath, Pid};
use crate::node::observation::{is_unnamed, is_windows_system_process};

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
    let service = holder.unit.as_ref();
    let pid = holder.pid.unwrap_or(Pid::SYSTEM);
    if holder.released {
        case.await_retry()
    } else if pid == Pid::SYSTEM {
        let advice = "a driver has it open, such as a virus scanner's or the SMB server; to list \
                      the file system filters";
        NextStep::reads(advice, Command::powershell("fltmc.exe filters"))
    } else if let Some(comm) = holder.comm.as_ref().filter(|comm| may_be_ended(comm)) {
        match service.filter(|_| holder.pod.is_none()) {
            Some(service) => {
                let restart = NextStep::destroys(
                    "make it close the file, or restart its service",
                    (case.terms().restart_service)(service),
                );
                let harmed = case.bystanders().of_restart(service);
                case.unless(harmed, &format!("restart {service}"), restart)
            }
            None => {
                let end = case.end_process("make it close the file, or end the process", pid, comm);
                let harmed = holder
                    .pod
                    .as_ref()
                    .and_then(|pod| case.bystanders().pod(&pod.uid));
                case.unless(harmed, "end it", end)
            }
        }
    } else {
        look_behind(holder, pid)
    }
}

fn may_be_ended(comm: &Name) -> bool {
    !is_windows_system_process(comm) && !is_unnamed(comm)
}

/// Names what is behind a process that must not be ended, or says how to find that.
fn look_behind(holder: &Holder, pid: Pid) -> NextStep {
    const KEEP: &str = "the node may depend on this process, so do not end it";
    let comm = holder.comm.as_ref().filter(|comm| !is_unnamed(comm));
    let is_of_vm = comm.is_some_and(|comm| comm.as_str().to_ascii_lowercase().starts_with("vm"));
    if is_of_vm {
        let advice =
            format!("{KEEP}; to list the containers and virtual machines that it may serve");
        return NextStep::reads(advice, Command::powershell("hcsdiag.exe list"));
    }
    let advice = match (comm, &holder.unit) {
        (None, _) => "podhold cannot name this process, so do not end it; to see what it is".into(),
        (_, Some(service)) => format!("it runs the service {service}, and {KEEP}; to confirm that"),
        (_, None) => format!("{KEEP}; to see which services it runs"),
    };
    let list = Command::powershell("tasklist.exe /svc /fi").arg(format!("PID eq {pid}"));
    NextStep::reads(advice, list)
}
