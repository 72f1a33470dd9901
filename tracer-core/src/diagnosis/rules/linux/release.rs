//! How to make a holder let go, and who is really behind it.

use std::collections::BTreeSet;

use super::spawner::spawner;
use crate::diagnosis::case::{Case, Umount, signal};
use crate::model::{
    Command, Culprit, CulpritKind, Finding, Holder, HolderKind, Name, NextStep, NodePath, Pid,
    PodRef, VolumeType,
};
use crate::node::layout::Area;
use crate::node::mount::Mount;
use crate::node::observation::{Process, RunState};

/// Who to blame for a held path, and what to do about it.
pub struct Release {
    culprit: Culprit,
    next: NextStep,
    evidence: Option<String>,
    lasting_fix: Option<String>,
}

impl Release {
    /// For the first holder that matters. The next scan names whoever is left.
    pub fn of(case: &Case, point: &NodePath, holders: &[Holder]) -> Self {
        if let Some(parent) = spawner(case, point, holders) {
            let evidence = format!(
                "its holders come and go, and {} keeps starting them; ending one changes nothing",
                parent.actor
            );
            let release = Self::of_process(
                case,
                point,
                parent.actor.pid,
                case.process_culprit(parent),
                "make it keep its children out of this path, or",
                &[],
            );
            return Self {
                evidence: Some(evidence),
                ..release
            };
        }
        let holder = &holders[0];
        let next = match (holder.pid, &holder.device) {
            _ if holder.released => case.await_retry(),
            (Some(pid), _) => {
                return Self::of_process(
                    case,
                    point,
                    pid,
                    holder.into(),
                    gently(holder.kind),
                    holders,
                );
            }
            (None, Some(device)) if holder.kind == HolderKind::Loop => {
                return Self::of_loop(case, holder, device);
            }
            (None, Some(device)) => NextStep::reads(
                "close the device that sits on top of it; to see what uses that",
                Command::new("lsblk").arg(device),
            ),
            (None, None) => NextStep::reversible(
                "stop swapping to it",
                case.on_node(Command::new("swapoff").arg(&holder.path)),
            ),
        };
        Self {
            culprit: holder.into(),
            next,
            evidence: None,
            lasting_fix: None,
        }
    }

    /// `losetup -d` succeeds on a device that is still in use, and frees nothing.
    fn of_loop(case: &Case, holder: &Holder, device: &Name) -> Self {
        let (path, detach) = (
            NodePath::new(device),
            Command::new("losetup -d").arg(device),
        );
        let stack = case
            .node
            .inspection
            .device_stacks
            .get(&path)
            .map_or(&[][..], Vec::as_slice);
        let top = stack
            .first()
            .map(|name| NodePath::new("/dev/mapper").join(name));
        let is_on_it = |mount: &&Mount| {
            let source = NodePath::new(&mount.source);
            mount.is_on_block_device() && &source == top.as_ref().unwrap_or(&path)
        };
        let (culprit, next) = match (case.node.survey.mounts.iter().find(is_on_it), &top) {
            (Some(mount), _) => (
                Culprit::at(CulpritKind::Mount, &mount.point),
                case.unmount(
                    "unmount what is on the loop device, once you know that nobody needs it",
                    &[mount],
                    Umount::Plain,
                ),
            ),
            (None, Some(top)) => (
                Culprit::at(CulpritKind::Device, top),
                NextStep::destroys(
                    "remove what device-mapper has on top of the loop device, and detach that",
                    Command::new("dmsetup remove")
                        .args(stack)
                        .words("&&")
                        .run(&detach),
                ),
            ),
            (None, None) => (
                holder.into(),
                NextStep::destroys("detach the loop device", detach),
            ),
        };
        let layers = stack
            .iter()
            .map(|name| NodePath::new("/dev/mapper").join(name));
        let mut devices = layers.chain([path.clone()]);
        let harmed = devices.find_map(|device| case.bystanders().of_device(&device));
        let next = case.unless(harmed, "take the device away", next);
        let is_used = culprit.path.as_ref() != Some(&path);
        let evidence = is_used.then(|| format!("{device} is itself in use by {culprit}"));
        Self {
            culprit,
            next,
            evidence,
            lasting_fix: None,
        }
    }

    fn of_process(
        case: &Case,
        point: &NodePath,
        pid: Pid,
        culprit: Culprit,
        gently: &str,
        holders: &[Holder],
    ) -> Self {
        let other_pod = culprit
            .pod
            .as_ref()
            .filter(|pod| case.bystanders().pod(&pod.uid).is_some());
        let service = case
            .process(pid)
            .and_then(|process| case.service_of(process));
        let mut lasting_fix = None;
        let next = if pid == Pid::HIDDEN {
            NextStep::reads(
                "it is outside podhold's pid namespace; run this on the node itself to get its pid",
                case.podhold("holders"),
            )
        } else if case.is_system_process(pid) {
            let list =
                Command::new("ls -l").args([format!("/proc/{pid}/cwd"), format!("/proc/{pid}/fd")]);
            NextStep::reads(
                "the node depends on this process, so do not end it; see what it has open",
                list,
            )
        } else if let Some(pod) = other_pod {
            let restarter = restarter(case, pod);
            let owner = restarter
                .as_ref()
                .map_or(format!("the pod {pod}"), |it| it.1.clone());
            lasting_fix = Some(format!(
                "keep {owner} out of kubelet's pod directories: exclude them in its \
                 configuration, or narrow its hostPath volume"
            ));
            detach(case, point, pod).unwrap_or_else(|| match restarter {
                Some((edit, _)) => NextStep::reads(
                    format!(
                        "deleting its pod does not help, since {owner} starts another that can \
                         open the path again; change what it reads"
                    ),
                    edit,
                ),
                None => end_processes(case, pid, gently, holders),
            })
        } else if let Some(service) = service.filter(|_| culprit.pod.is_none()) {
            lasting_fix = Some(format!(
                "keep {service} out of kubelet's pod directories in its configuration, and \
                 then start it again"
            ));
            let advice = format!(
                "killing or restarting it does not help, since its service comes back and can \
                 open the path again; {gently} stop the service until the pod has gone"
            );
            let stop = NextStep::destroys(advice, Command::new("systemctl stop").arg(service));
            case.unless(
                case.bystanders().of_stop(service),
                &format!("stop {service}"),
                stop,
            )
        } else {
            end_processes(case, pid, gently, holders)
        };
        Self {
            culprit,
            next,
            evidence: None,
            lasting_fix,
        }
    }

    pub fn into_finding(self, finding: impl FnOnce(NextStep) -> Finding) -> Finding {
        let finding = finding(self.next)
            .blames(self.culprit)
            .evidence(self.evidence);
        Finding {
            lasting_fix: self.lasting_fix,
            ..finding
        }
    }
}

/// Frees the pod and leaves the holder's alone. A disk must not leave the node while it is open,
/// so this is only for what stays on the node anyway.
fn detach(case: &Case, point: &NodePath, holder: &PodRef) -> Option<NextStep> {
    let own = case.own_mounts().find(|own| own.mount.point == *point)?;
    let volume = case
        .volumes()
        .iter()
        .find(|it| Some(&it.volume.name) == own.place.area.volume_name());
    let stays = match volume.map(|it| &it.volume.kind) {
        Some(kind) => kind.is_deleted_as_tree() || *kind == VolumeType::Local,
        None => matches!(own.place.area, Area::Rootfs(_) | Area::ImageVolume),
    };
    let advice = format!(
        "detach the mount, and the teardown goes on; the pod {holder} keeps running, and keeps \
         what it has open"
    );
    stays.then(|| case.try_unmount(&advice, &[own.mount], Umount::Lazy).ok())?
}

fn gently(kind: HolderKind) -> &'static str {
    match kind {
        HolderKind::Cwd => "make it leave the directory, or",
        HolderKind::Socket => "make it close the socket, or",
        HolderKind::Root | HolderKind::Exe => "it lets go only when it ends, so",
        HolderKind::InFlightFd => "make it read or close the socket, or",
        _ => "make it close the file, or",
    }
}

/// What would put a deleted pod back on this very node, with the command that shows it.
fn restarter(case: &Case, pod: &PodRef) -> Option<(Command, String)> {
    let object = case.node.api.pod(&pod.uid)?;
    let get = Command::new("kubectl -n")
        .arg(&object.name.namespace)
        .words("get -o yaml");
    if object.mirror_uid.is_some() {
        return Some((
            get.words("pod").arg(&object.name.name),
            format!("the static pod manifest of {pod}"),
        ));
    }
    let daemon_set = object
        .controller
        .as_ref()
        .filter(|owner| owner.kind.as_str() == "DaemonSet")?;
    Some((
        get.words("daemonset").arg(&daemon_set.name),
        format!(
            "the DaemonSet {}/{}",
            object.name.namespace, daemon_set.name
        ),
    ))
}

/// Ends this process, and with it the other holders that neither a pod nor a service stands for.
fn end_processes(case: &Case, pid: Pid, gently: &str, holders: &[Holder]) -> NextStep {
    let is_plain = |holder: &&Holder| holder.pod.is_none();
    let others = holders
        .iter()
        .filter(is_plain)
        .filter_map(|holder| case.process(holder.pid?));
    let others = others.filter(|other| {
        !case.is_system_process(other.actor.pid)
            && case.service_of(other).is_none()
            && case.bystanders().of_process(other.actor.pid).is_none()
    });
    let others: BTreeSet<Pid> = others
        .map(|other| other.actor.pid)
        .filter(|other| *other != pid)
        .collect();
    let action = if others.is_empty() {
        "end the process"
    } else {
        "end the processes"
    };
    // SIGTERM does nothing to a stopped process, nor to an interactive shell.
    let ignores_term = case.process(pid).is_some_and(|process| {
        process.state == RunState::Stopped
            || (process.handles_sigterm && is_shell(&process.actor.comm))
    });
    let kill = Command::new(if ignores_term { "kill -KILL" } else { "kill" });
    let pids = Vec::from_iter([pid].into_iter().chain(others));
    case.end(&format!("{gently} {action}"), kill, &pids)
}

/// The step for a process that a dying one waits for, as its parent or its tracer.
pub fn wake_or_end(case: &Case, process: &Process, task: &str) -> NextStep {
    let pid = process.actor.pid;
    if process.state == RunState::Stopped {
        let advice = format!("let it continue, so that it can {task}");
        NextStep::reversible(advice, signal("kill -CONT", pid))
    } else if case.is_system_process(pid) {
        let stack = Command::new("cat").arg(format!("/proc/{pid}/stack"));
        NextStep::reads(
            "the node depends on it, so do not end it; see what it waits for",
            stack,
        )
    } else {
        case.end(
            &format!("make it {task}, or end it"),
            Command::new("kill"),
            &[pid],
        )
    }
}

fn is_shell(comm: &Name) -> bool {
    ["sh", "bash", "zsh", "dash", "ash", "fish"].contains(&comm.as_str())
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    const HOLDER: Pid = Pid(812);

    fn holding(holder: impl FnOnce(Scenario) -> Scenario) -> Answer {
        holder(Scenario::at(Gate::Volumes, 20))
            .holds(HOLDER, &empty_dir())
            .why()
            .is_stuck(Cause::Held)
    }

    #[test]
    fn a_daemon_sets_pod_would_come_back() {
        let why = holding(|node| node.in_pod(HOLDER, "fluent-bit", "DaemonSet"));
        assert_snapshot!(why.advises(Risk::Destroys, "umount -c -l"));
    }

    #[test]
    fn another_pod_is_left_running() {
        holding(|node| node.in_pod(HOLDER, "debugger", "Job"))
            .advises(Risk::Destroys, "umount -c -l");
        let node = Scenario::at(Gate::Volumes, 20).csi_volume();
        let why = node
            .in_pod(HOLDER, "debugger", "Job")
            .holds(HOLDER, &csi_mount())
            .why();
        why.advises(
            Risk::Reads,
            "kubectl -n kube-system describe pod debugger-x7k2p",
        );
    }

    #[test]
    fn a_service_would_come_back() {
        let why = holding(|node| node.service(HOLDER, "clamd"));
        assert!(why.first().lasting_fix.is_some());
        assert_snapshot!(why);
    }

    #[test]
    fn a_process_that_the_node_depends_on_is_never_ended() {
        for comm in ["systemd-udevd", "containerd-shim", "sshd", "multipathd"] {
            holding(|node| node.process(HOLDER, comm)).advises(Risk::Reads, "ls -l");
        }
    }

    #[test]
    fn a_loop_device_is_detached_only_after_what_is_on_it() {
        let device = NodePath::new("/dev/loop3");
        let mut node = Scenario::at(Gate::Volumes, 20).holds(KUBELET, &empty_dir());
        let hold = &mut node.inspection.holds[0];
        (hold.kind, hold.owner) = (
            crate::model::HolderKind::Loop,
            HoldOwner::Kernel(device.clone()),
        );
        node.why()
            .blames(CulpritKind::Device, &device)
            .advises(Risk::Destroys, "losetup -d /dev/loop3");
        node.inspection
            .device_stacks
            .insert(device, vec![Name::new("crypt")]);
        assert_snapshot!(node.why().blames(CulpritKind::Device, "/dev/mapper/crypt"));
        let node = node.mount(&NodePath::new("/mnt/x"), "ext4", "/dev/mapper/crypt");
        node.why()
            .blames(CulpritKind::Mount, "/mnt/x")
            .advises(Risk::Destroys, "umount -c /mnt/x");
    }
}
