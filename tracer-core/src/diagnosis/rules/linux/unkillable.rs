//! A process survives SIGKILL.

use super::some_of;
use crate::diagnosis::case::{Case, container_of};
use crate::model::{Basis, Cause, Command, Debounce, Effect, Finding, NextStep, Phase};
use crate::node::observation::{Freeze, FuseState, Process, RunState, Thread};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let members: Vec<&Process> = case
        .workers
        .iter()
        .chain(&case.sandbox)
        .chain(&case.strays)
        .copied()
        .collect();
    let survivor = frozen(case, &members).or_else(|| asleep(case, &members));
    survivor.into_iter().chain(denied(case, &members)).collect()
}

fn unkillable(case: &Case, process: &Process, reason: &str, fix: NextStep) -> Finding {
    let summary = format!(
        "{} in {} {reason}",
        process.actor,
        case.container_label(container_of(process))
    );
    let phase = if case.strays.is_empty() {
        Phase::Containers
    } else {
        Phase::Cgroup
    };
    Finding::new(Cause::Unkillable, phase, summary, fix)
}

fn threads<'c>(case: &'c Case, process: &'c Process) -> impl Iterator<Item = &'c Thread> {
    case.node
        .inspection
        .threads
        .iter()
        .filter(|thread| thread.pid == process.actor.pid)
}

fn describe(process: &Process, thread: &Thread) -> String {
    let state = if thread.state == RunState::Uninterruptible {
        "is in state D"
    } else {
        "sleeps"
    };
    let place = thread
        .waits_in
        .as_ref()
        .map_or(String::new(), |function| format!(" in {function}"));
    match thread.id == thread.pid {
        true => format!("{} {state}{place}", process.actor),
        false => format!("thread {} of {} {state}{place}", thread.id, process.actor),
    }
}

/// A v1 freeze holds off even SIGKILL. runc thaws a container's own cgroup when it
/// kills it, but not the pod's. A v2 freeze lets SIGKILL through, but no SIGTERM.
fn frozen(case: &Case, members: &[&Process]) -> Option<Finding> {
    let paths = &case.node.survey.cgroups.get(case.uid)?.paths;
    let is_of_pod = |freeze: &&Freeze| {
        freeze
            .control
            .parent()
            .is_some_and(|cgroup| paths.contains(&cgroup))
    };
    let is_inside = |freeze: &&Freeze| paths.iter().any(|path| freeze.control.is_within(path));
    let dying = members.iter().find(|member| member.is_dying);
    let mut freezes = case.node.inspection.freezes.iter().filter(is_inside);
    let freeze = freezes.find(|freeze| is_of_pod(freeze) || (freeze.is_v1 && dying.is_some()))?;
    let process = dying.or(members.first())?;

    let thaw = [if freeze.is_v1 {
        &b"echo THAWED > \"$0\""[..]
    } else {
        b"echo 0 > \"$0\""
    }];
    let fix = NextStep::new(
        "thaw the cgroup",
        case.on_node(Command::new("sh -c").args(thaw).arg(&freeze.control)),
    );
    let reason = match (freeze.is_v1, dying) {
        (true, Some(_)) => "survives SIGKILL: its cgroup is frozen",
        (true, None) => "cannot be killed: its cgroup is frozen",
        (false, _) => "cannot act on SIGTERM: its cgroup is frozen, and only SIGKILL gets through",
    };
    let finding = unkillable(case, process, reason, fix)
        .at(&freeze.control.parent()?)
        .evidence(
            threads(case, process)
                .take(1)
                .map(|thread| describe(process, thread)),
        );
    Some(if freeze.is_v1 {
        finding
    } else {
        finding.effect(Effect::Delays)
    })
}

fn asleep(case: &Case, members: &[&Process]) -> Option<Finding> {
    let mut sleepers: Vec<(&Process, &Thread)> = members
        .iter()
        .flat_map(|member| threads(case, member).map(|thread| (*member, thread)))
        .filter(|(_, thread)| thread.is_dying && thread.state != RunState::Zombie)
        .collect();
    // A container's first process only waits for the others, so they come first.
    let is_reaping = |thread: &Thread| {
        let function = thread.waits_in.as_ref().map(|function| function.as_str());
        matches!(function, Some("zap_pid_ns_processes" | "do_wait"))
    };
    sleepers.sort_by_key(|(_, thread)| {
        (
            is_reaping(thread),
            thread.state != RunState::Uninterruptible,
        )
    });
    let (process, thread) = *sleepers.first()?;

    let function = thread
        .waits_in
        .as_ref()
        .map_or("", |function| function.as_str());
    let is_fuse = function == "request_wait_answer" || function.starts_with("fuse_");
    let awaited = if is_fuse {
        "a FUSE server's answer"
    } else if function.starts_with("rpc_") || function.starts_with("nfs") {
        "an NFS server's answer"
    } else if function.contains("rwsem") || function.contains("mutex") {
        "a kernel lock, as on a frozen file system"
    } else if is_reaping(thread) {
        "a process of its pid namespace that has not been reaped"
    } else if function.contains("io_schedule")
        || function.contains("folio_wait")
        || function.contains("wait_on_page")
    {
        "disk I/O"
    } else {
        "something in the kernel"
    };
    let stalled = case
        .node
        .inspection
        .fuse
        .iter()
        .filter(|(_, state)| matches!(state, FuseState::Connected { waiting: 1.. }));
    let connections = some_of(stalled.map(|(device, _)| device.minor));
    let fix = NextStep::new(
        "no signal helps; its kernel stack shows what to restore or abort",
        Command::new("cat").arg(format!("/proc/{}/task/{}/stack", thread.pid, thread.id)),
    );
    let finding = unkillable(case, process, &format!("survives SIGKILL: it waits for {awaited}"), fix)
        .about(thread.id)
        .debounce(Debounce::Transient)
        .evidence(sleepers.iter().take(3).map(|(process, thread)| describe(process, thread)))
        .evidence((is_fuse && !connections.is_empty()).then(|| {
            format!("FUSE connections with requests waiting: {connections}; ending the server, or a write to /sys/fs/fuse/connections/N/abort, frees it")
        }));
    Some(finding)
}

fn denied(case: &Case, members: &[&Process]) -> Option<Finding> {
    let denials = &case.pod.calls.denied_kills;
    let (process, sender) = members
        .iter()
        .find_map(|member| Some((member, denials.get(&member.actor.pid)?)))?;
    let fix = NextStep::new(
        "find the AppArmor or SELinux rule that denies it",
        Command::new("journalctl -k -n 20 -g 'DENIED|avc:'"),
    );
    let finding = unkillable(
        case,
        process,
        &format!("cannot be killed: {sender} is denied the signal"),
        fix,
    )
    .about("denied")
    .evidence(["its kill call failed with EPERM or EACCES".to_owned()])
    .basis(Basis::Observed)
    .debounce(Debounce::None);
    Some(finding)
}
