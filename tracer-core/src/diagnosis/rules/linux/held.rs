//! A process or kernel object holds a mount.

use std::collections::BTreeMap;

use super::effect_in;
use crate::diagnosis::case::{Case, Life, kubectl, signal};
use crate::model::{
    Cause, Command, Debounce, Errno, Finding, Holder, HolderKind, NextStep, NodePath, Op, Pid,
};
use crate::node::layout::{Area, Place};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let mut targets: BTreeMap<&NodePath, (&Place, Vec<Holder>)> = BTreeMap::new();
    for pod_mount in case.scanned_mounts() {
        let (point, place) = (&pod_mount.mount.point, pod_mount.place);
        // A global mount stays for as long as any pod uses it.
        let is_shared = case
            .node
            .users_of(pod_mount.mount.id)
            .any(|user| user != case.uid && case.node.members(user).next().is_some());
        if place.area.can_be_busy() && place.mount_point().as_ref() == Some(point) && !is_shared {
            targets
                .entry(point)
                .or_insert((place, Vec::new()))
                .1
                .extend(case.blockers(pod_mount));
        }
    }
    for ((op, point), failure) in &case.pod.calls.failures {
        if (*op, failure.error) == (Op::Umount, Errno::BUSY) {
            let (_, holders) = targets.entry(point).or_insert((&failure.place, Vec::new()));
            if holders.is_empty() {
                *holders = case.former_blockers(point, failure);
            }
        }
    }
    let held = targets
        .into_iter()
        .filter(|(_, (_, holders))| !holders.is_empty());
    held.map(|(point, (place, holders))| finding(case, point, &place.area, holders))
        .collect()
}

fn finding(case: &Case, point: &NodePath, area: &Area, holders: Vec<Holder>) -> Finding {
    let label = case.label(area);
    let summary = match holders[0].released {
        true => format!("{label} could not be unmounted"),
        false => format!("{label} cannot be unmounted"),
    };
    let warning = match area {
        _ if holders[0].released => None,
        Area::GlobalMount(_) => {
            Some("the pod can go, but the volume cannot be detached from this node".to_owned())
        }
        _ => case.api.filter(|pod| pod.deletion.is_some()).map(|pod| {
            format!(
                "deleting {} with --force would leave this mount on the node",
                pod.name.name
            )
        }),
    };
    // runc is in a rootfs for a moment whenever it starts a container.
    let may_be_runc =
        matches!(area, Area::Rootfs(_)) && !matches!(case.life, Life::Ending(Some(_)));
    // kubelet is in a volume for a moment whenever it measures or refreshes it.
    let kubelet = case.kubelet().map(|kubelet| kubelet.actor.pid);
    let may_pass = may_be_runc
        || holders
            .iter()
            .all(|it| it.pid.is_some() && it.pid == kubelet);
    let failure = case.pod.calls.failure(Op::Umount, point);
    let evidence = match case.mounts.iter().find(|own| own.mount.point == *point) {
        Some(own) => format!("{} is mounted at {point}", own.mount.fs_type),
        None => format!("the umount of {point} failed as busy"),
    };
    Finding::new(Cause::Held, area.phase(), summary, fix(case, &holders))
        .at(point)
        .effect(effect_in(area))
        .debounce(if may_pass {
            Debounce::Transient
        } else {
            Debounce::Brief
        })
        .traced(failure.map(|failure| failure.as_call(Op::Umount, case.now())))
        .holders(holders)
        .evidence([evidence])
        .warning(warning)
}

/// For the first holder. The next scan names whoever is left.
fn fix(case: &Case, holders: &[Holder]) -> NextStep {
    let holder = &holders[0];
    if holder.released {
        let advice = "it has let go, so the next attempt will succeed; to make kubelet retry now";
        return NextStep::new(advice, case.restart_kubelet());
    }
    let Some(pid) = holder.pid else {
        return match &holder.device {
            Some(device) => NextStep::new(
                "detach the loop device",
                Command::new("losetup -d").arg(device),
            ),
            None => NextStep::new(
                "stop swapping to it",
                case.on_node(Command::new("swapoff").arg(&holder.path)),
            ),
        };
    };
    let gently = match holder.kind {
        HolderKind::Cwd => "make it leave the directory, or",
        HolderKind::Socket => "make it close the socket, or",
        HolderKind::Root | HolderKind::Exe => "it lets go only when it ends, so",
        HolderKind::InFlightFd => "make it read or close the socket, or",
        _ => "make it close the file, or",
    };
    let other_pod = holder.pod.as_ref().filter(|pod| pod.uid != *case.uid);
    let service = case
        .process(pid)
        .and_then(|process| case.service_of(process));
    let (action, command) = if let Some(delete) = other_pod.and_then(|pod| kubectl(pod, "delete")) {
        ("delete its pod", delete)
    } else if let Some(service) = service.filter(|_| holder.pod.is_none()) {
        (
            "restart its service",
            Command::new("systemctl restart").arg(service),
        )
    } else if pid == Pid::INIT {
        (
            "see what init has open",
            Command::new("ls -l /proc/1/cwd /proc/1/fd"),
        )
    } else {
        let mut pids: Vec<Pid> = holders
            .iter()
            .filter(|other| is_plain(case, other))
            .filter_map(|other| other.pid)
            .collect();
        pids.dedup();
        let others = pids
            .iter()
            .filter(|other| **other != pid)
            .map(Pid::to_string);
        let action = if others.clone().next().is_some() {
            "end the processes"
        } else {
            "end the process"
        };
        (action, signal("kill", pid).args(others))
    };
    NextStep::new(format!("{gently} {action}"), command)
}

/// Whether it is a process that neither a pod nor a service stands for.
fn is_plain(case: &Case, holder: &Holder) -> bool {
    let process = holder
        .pid
        .filter(|pid| *pid != Pid::INIT)
        .and_then(|pid| case.process(pid));
    holder.pod.is_none() && process.is_some_and(|process| case.service_of(process).is_none())
}
