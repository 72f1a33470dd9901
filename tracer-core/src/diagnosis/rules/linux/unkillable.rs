//! A process survives SIGKILL.

use super::hung_filesystem::server_culprit;
use super::release::wake_or_end;
use super::some_of;
use crate::diagnosis::case::{Case, container_of};
use crate::diagnosis::thresholds::REACTION_TIME;
use crate::model::{
    Basis, Cause, Command, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, NextStep,
};
use crate::node::mount::Device;
use crate::node::observation::{
    Freeze, FuseState, KernelWait, LoggedError, Operation, Process, RunState, Thread,
};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let members: Vec<&Process> = case.members().collect();
    let is_explained = earlier
        .iter()
        .any(|finding| matches!(finding.cause, Cause::FrozenFilesystem | Cause::Unkillable));
    let survivor =
        frozen(case, &members).or_else(|| asleep(case, &members).filter(|_| !is_explained));
    survivor.into_iter().chain(denied(case, &members)).collect()
}

fn unkillable(case: &Case, process: &Process, reason: &str, fix: NextStep) -> Finding {
    let summary = format!(
        "{} in {} {reason}",
        process.actor,
        case.container_label(container_of(process))
    );
    let gate = if case.strays.is_empty() {
        case.gate
            .map_or(Gate::Containers, |gate| gate.min(Gate::Sandbox))
    } else {
        Gate::Cgroup
    };
    Finding::new(Cause::Unkillable, gate, summary, fix).blames(case.process_culprit(process))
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
    if thread.id == thread.pid {
        format!("{} {state}{place}", process.actor)
    } else {
        format!("thread {} of {} {state}{place}", thread.id, process.actor)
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
    let fix = NextStep::reversible(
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
        .blames(Culprit::at(CulpritKind::Cgroup, &freeze.control.parent()?))
        .evidence([format!("{} says that it is frozen", freeze.control)])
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
    // One that only waits for a CPU will get it.
    let is_stuck = |thread: &Thread| {
        thread.is_dying
            && thread.state != RunState::Zombie
            && (thread.state == RunState::Uninterruptible || thread.waits_for.is_some())
    };
    let all = members
        .iter()
        .flat_map(|member| threads(case, member).map(|thread| (*member, thread)));
    let mut sleepers: Vec<(&Process, &Thread)> =
        all.filter(|(_, thread)| is_stuck(thread)).collect();
    // A container's first process only waits for the others, so they come first.
    sleepers.sort_by_key(|(_, thread)| {
        (
            thread.waits_for == Some(KernelWait::Reaping),
            thread.waits_for.is_none(),
        )
    });
    let (process, thread) = *sleepers.first()?;

    let finding = match thread.waits_for {
        Some(KernelWait::Reaping) => unreaped(case, process)?,
        _ => waits_in_kernel(case, process, thread),
    };
    let described = sleepers
        .iter()
        .take(3)
        .map(|(process, thread)| describe(process, thread));
    Some(
        finding
            .about(thread.id)
            .debounce(Debounce::Transient)
            .evidence(described),
    )
}

/// Every exit sleeps in the kernel for a moment, and for longer on a slow node.
fn effect_of_waiting(case: &Case) -> Effect {
    if case.has_waited(REACTION_TIME) {
        Effect::Blocks
    } else {
        Effect::Delays
    }
}

/// A thread that flushes a file as it closes it has given up the descriptor, so nothing says where
/// the file is. It must be on the one network file system in reach, if there is only one.
fn sole_network_device(case: &Case, process: &Process, thread: &Thread) -> Option<Device> {
    let node = case.node;
    let mounts = || {
        node.survey
            .mounts
            .iter()
            .chain(node.inspection.mounts.iter())
    };
    // A process that exits has left its namespace, and a hostPath can have led it anywhere.
    let namespace = process
        .namespace
        .filter(|own| mounts().any(|mount| mount.namespace == *own));
    let mut devices = mounts()
        .filter(|mount| namespace.is_none_or(|own| mount.namespace == own))
        .filter(|mount| mount.has_server() && !mount.is_fuse())
        .map(|mount| mount.device);
    let first = devices.next()?;
    let is_sole = devices.all(|device| device == first);
    (is_sole && thread.waits_for == Some(KernelWait::NetworkServer)).then_some(first)
}

fn waits_in_kernel(case: &Case, process: &Process, thread: &Thread) -> Finding {
    let device = thread
        .device
        .or_else(|| sole_network_device(case, process, thread));
    let mount = device.and_then(|device| {
        case.node
            .survey
            .mounts
            .iter()
            .find(|mount| mount.device == device)
    });
    let server = mount.filter(|mount| mount.has_server());
    let (awaited, effect) = match (thread.waits_for, server) {
        (Some(KernelWait::FuseServer), _) => ("a FUSE server's answer", Effect::Blocks),
        (Some(KernelWait::NetworkServer), _) | (_, Some(_)) => {
            ("a file server's answer", effect_of_waiting(case))
        }
        (Some(KernelWait::Writeback | KernelWait::DiskIo), _) => {
            ("disk I/O", case.effect_of_silence())
        }
        (Some(KernelWait::Lock), _) => ("a kernel lock", effect_of_waiting(case)),
        _ => ("something in the kernel", effect_of_waiting(case)),
    };
    let stack = Command::new("cat").arg(format!("/proc/{}/task/{}/stack", thread.pid, thread.id));
    let next = NextStep::reads(
        "no signal helps, so restore what it waits for; its kernel stack shows what that is",
        stack,
    );
    let finding = unkillable(
        case,
        process,
        &format!("survives SIGKILL: it waits for {awaited}"),
        next,
    )
    .effect(effect);
    let culprit = server
        .map(server_culprit)
        .or_else(|| case.filesystem_culprit(thread.device?));
    let place = mount.map(|mount| {
        format!(
            "it waits on {} {}, which is mounted at {}",
            mount.fs_type, mount.source, mount.point
        )
    });

    let is_stalled = |(device, state): &(&Device, &FuseState)| {
        matches!(state, FuseState::Connected { waiting: 1.. })
            && thread.device.is_none_or(|own| own == **device)
    };
    let connections = some_of(
        case.node
            .inspection
            .fuse
            .iter()
            .filter(is_stalled)
            .map(|(device, _)| device.minor),
    );
    let abort = (thread.waits_for == Some(KernelWait::FuseServer) && !connections.is_empty()).then(|| {
        format!("FUSE connections with requests waiting: {connections}; ending the server, or a write \
         to /sys/fs/fuse/connections/N/abort, frees it")
    });
    Finding {
        culprit: culprit.or(finding.culprit.clone()),
        ..finding.evidence(place).evidence(abort)
    }
}

/// A pid namespace's first process exits last. A process that entered the namespace from outside
/// stays in it until its own parent has reaped it.
fn unreaped(case: &Case, init: &Process) -> Option<Finding> {
    let left = case
        .node
        .inspection
        .unreaped
        .get(&init.actor.pid)
        .into_iter()
        .flatten();
    let mut zombies = left
        .filter_map(|pid| case.process(*pid))
        .filter(|process| process.state == RunState::Zombie);
    // One whose parent is the first process itself waits for something else, such as a tracer.
    let (zombie, parent) = zombies.find_map(|zombie| {
        Some((
            zombie,
            case.process(zombie.parent)
                .filter(|it| it.actor.pid != init.actor.pid)?,
        ))
    })?;
    let effect = if parent.state == RunState::Stopped {
        Effect::Blocks
    } else {
        effect_of_waiting(case)
    };
    let next = wake_or_end(case, parent, "reap its child");
    let reason = format!(
        "cannot finish exiting: {} has not reaped a zombie in its pid namespace",
        parent.actor
    );
    let evidence = format!(
        "{} is a zombie, and its parent is outside the container",
        zombie.actor
    );
    Some(
        unkillable(case, init, &reason, next)
            .blames(case.process_culprit(parent))
            .effect(effect)
            .evidence([evidence]),
    )
}

fn denied(case: &Case, members: &[&Process]) -> Option<Finding> {
    let denials = &case.pod.calls.denied_kills;
    let (process, sender) = members
        .iter()
        .find_map(|member| Some((member, denials.get(&member.actor.pid)?)))?;
    let fix = NextStep::reads(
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
    .quotes(
        case.errors_of(Operation::StopContainer)
            .next()
            .map(LoggedError::quote),
    )
    .evidence(["its kill call failed with EPERM or EACCES".to_owned()])
    .basis(Basis::Observed)
    .debounce(Debounce::None);
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn dying(wait: KernelWait, waited: u64) -> Scenario {
        Scenario::at(Gate::Containers, waited).survives_kill(WORKER, wait, None)
    }

    #[test]
    fn a_process_waits_for_a_file_server() {
        let node = Scenario::at(Gate::Containers, 60).mount(
            &NodePath::new("/mnt/nfs"),
            "nfs4",
            "10.0.0.9:/export",
        );
        let why = node
            .survives_kill(
                WORKER,
                KernelWait::NetworkServer,
                Some(&NodePath::new("/mnt/nfs")),
            )
            .why();
        assert_snapshot!(
            why.is_stuck(Cause::Unkillable)
                .blames(CulpritKind::FileServer, "10.0.0.9:/export")
        );
    }

    #[test]
    fn an_exit_may_sleep_for_a_moment() {
        dying(KernelWait::Lock, 32)
            .why()
            .is_waiting(Cause::Unkillable);
        dying(KernelWait::Lock, 60)
            .why()
            .is_stuck(Cause::Unkillable);
    }

    #[test]
    fn a_zombie_leads_to_its_parent() {
        let node = dying(KernelWait::Reaping, 60)
            .process(Pid(800), "nsenter")
            .process(Pid(801), "sh");
        let node = node.change_process(Pid(801), |it| {
            (it.parent, it.state) = (Pid(800), RunState::Zombie)
        });
        let why = node
            .with(|it| _ = it.inspection.unreaped.insert(WORKER, vec![Pid(801)]))
            .why();
        assert_snapshot!(
            why.is_stuck(Cause::Unkillable)
                .blames(CulpritKind::Process, "nsenter")
        );
    }

    #[test]
    fn the_pods_cgroup_is_frozen() {
        let mut node =
            Scenario::at(Gate::Containers, 60).change_process(WORKER, |it| it.is_dying = true);
        let cgroup = node.survey.cgroups[&uid()].paths[0].clone();
        node.inspection.freezes.push(Freeze {
            control: cgroup.join("freezer.state"),
            is_v1: true,
        });
        node.why()
            .is_stuck(Cause::Unkillable)
            .blames(CulpritKind::Cgroup, cgroup);
    }

    fn denied(node: Scenario, comm: &str) -> Answer {
        let mut node = node.process(Pid(800), comm);
        let sender = node.actor(Pid(800));
        node.events.push(Observation::KillDenied {
            at: ago(1),
            target: WORKER,
            sender,
        });
        node.why()
    }

    #[test]
    fn the_runtime_is_denied_the_signal() {
        denied(Scenario::at(Gate::Containers, 40), "runc").is_stuck(Cause::Unkillable);
    }

    #[test]
    fn somebody_elses_refused_kill_is_no_fault() {
        denied(Scenario::running().without_api(), "bash").finds(&[]);
        denied(Scenario::at(Gate::Containers, 10), "bash").is_waiting(Cause::GracePeriod);
    }
}
