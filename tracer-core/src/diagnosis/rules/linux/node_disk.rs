//! A disk under kubelet or the runtime is read-only, full or slow.

use super::obstacle;
use crate::diagnosis::case::{Case, is_full};
use crate::diagnosis::thresholds::REACTION_TIME;
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Debounce, Effect, Errno, Finding, Gate, NextStep,
    NodePath, Op,
};
use crate::node::layout::Area;
use crate::node::mount::Mount;
use crate::node::observation::{Disk, FailureKind, KernelWait, LoggedError};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    if case.is_finished() && case.directory().is_none() {
        return Vec::new();
    }
    Vec::from_iter(
        read_only(case)
            .or_else(|| full(case))
            .or_else(|| slow_call(case)),
    )
}

fn disks<'a>(
    case: &Case<'a>,
    has_fault: impl Fn(&Disk) -> bool,
) -> impl Iterator<Item = &'a Mount> {
    let survey = &case.node.survey;
    survey
        .disks
        .iter()
        .filter(move |disk| has_fault(disk))
        .filter_map(|disk| survey.mounts.get(disk.mount))
}

fn logged<'a>(case: &Case<'a>, kinds: &[FailureKind]) -> Option<&'a LoggedError> {
    case.errors
        .iter()
        .copied()
        .filter(|error| kinds.contains(&error.kind))
        .max_by_key(|error| error.last)
}

/// The runtime is the first to write to the disk, as it removes a task.
fn finding(case: &Case, mount: &Mount, state: &str, next: NextStep) -> Finding {
    let gate = case.gate.map_or(Gate::Tasks, |gate| gate.max(Gate::Tasks));
    let summary = format!("the node's file system at {} is {state}", mount.point);
    Finding::new(Cause::NodeDisk, gate, summary, next)
        .at(&mount.point)
        .blames(Culprit::at(CulpritKind::Filesystem, &mount.point))
        .effect(if case.is_finished() {
            Effect::Leaks
        } else {
            Effect::Blocks
        })
        .warning(Some(
            "do not restart kubelet or the runtime: they would not start again on this disk"
                .to_owned(),
        ))
}

fn read_only(case: &Case) -> Option<Finding> {
    let survey = &case.node.survey;
    let of_pod = || {
        survey
            .mounts
            .containing(survey.namespace, &case.node.registry.roots.pod(case.uid))
            .filter(|mount| mount.is_read_only)
    };
    let mount = disks(case, |disk| disk.is_read_only)
        .next()
        .or_else(of_pod)?;
    let next = NextStep::reads(
        format!(
            "see whether the kernel gave up on it after an error; if so, reboot the node, and \
             have {} checked with fsck or replaced",
            mount.source
        ),
        Command::new("dmesg --level=err,crit,alert"),
    );
    let refusal = case
        .pod
        .calls
        .failures
        .iter()
        .find(|(_, failure)| [Errno::READ_ONLY, Errno::IO].contains(&failure.error));
    let finding = finding(case, mount, "read-only", next)
        .quotes(logged(case, &[FailureKind::ReadOnly, FailureKind::Io]).map(LoggedError::quote))
        .traced(refusal.map(|((op, _), failure)| failure.as_call(*op, case.now())))
        .evidence([format!(
            "{} on {} refuses writes, so nothing of the pod can be removed",
            mount.fs_type, mount.source
        )]);
    Some(finding)
}

/// A teardown mostly frees space, so a full disk is a cause only where something fails or waits.
fn full(case: &Case) -> Option<Finding> {
    let mount = disks(case, is_full).next()?;
    let error = logged(case, &[FailureKind::NoSpace]);
    let has_waited = case
        .gate
        .is_some_and(|gate| (Gate::Tasks..=Gate::Sandbox).contains(&gate))
        && case.has_waited(REACTION_TIME);
    if error.is_none() && !has_waited {
        return None;
    }
    let lacks_inodes =
        disks(case, |disk| disk.free_inodes == Some(0)).any(|other| other.id == mount.id);
    let (lack, du) = if lacks_inodes {
        ("inodes", "du -xd 2 --inodes")
    } else {
        ("space", "du -xhd 2")
    };
    let next = NextStep::reads(
        format!("free some {lack} on it, or grow it; to see what uses it"),
        case.on_node(Command::new(du).arg(&mount.point)),
    );
    let finding = finding(case, mount, "full", next)
        .quotes(error.map(LoggedError::quote))
        .evidence([format!(
            "{} on {} has no {lack} left, and the runtime has to write to record a stop",
            mount.fs_type, mount.source
        )]);
    Some(finding)
}

/// A mount leaves the table before its umount syncs. But the runtime keeps all writable layers
/// side by side, so the sandbox's will do.
fn writable_layer<'a>(case: &Case<'a>) -> Option<&'a NodePath> {
    case.own_mounts()
        .find_map(|own| own.mount.upper_dir.as_ref())
}

/// Unmounting an overlay syncs the whole file system under it, which ends by itself.
fn slow_call(case: &Case) -> Option<Finding> {
    let calls = case.node.inspection.waiting_calls.iter();
    let mut slow = calls.filter(|call| {
        matches!(
            call.waits_for,
            Some(KernelWait::Writeback | KernelWait::DiskIo)
        ) && !call.awaits_server
    });
    let (call, place) = slow.find_map(|call| Some((call, case.place(&call.path)?)))?;
    let survey = &case.node.survey;
    let backing = match place.area {
        Area::Rootfs(_) => writable_layer(case),
        _ => Some(&call.path),
    };
    let mount = backing.and_then(|path| survey.mounts.containing(survey.namespace, path));

    let action = if call.op == Some(Op::Umount) {
        "unmounted"
    } else {
        "removed"
    };
    let summary = format!(
        "{} is being {action}, which waits for write-back to a slow disk",
        case.label(&place.area)
    );
    let next = NextStep::reads(
        "wait, since this ends by itself once the disk has caught up; to see how much is left \
         to write",
        Command::new("grep -E '^(Dirty|Writeback):' /proc/meminfo"),
    );
    let caller = case
        .process(call.pid)
        .map_or(format!("pid {}", call.pid), |process| {
            process.actor.to_string()
        });
    let finding = obstacle(case, Cause::NodeDisk, &place, summary, next)
        .at(&call.path)
        .effect(case.effect_of_silence())
        .debounce(Debounce::Transient)
        .evidence([format!("{caller} waits in {}", call.waits_in)]);
    Some(Finding {
        culprit: mount.map(|mount| Culprit::at(CulpritKind::Filesystem, &mount.point)),
        ..finding
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn full(waited: u64) -> Scenario {
        Scenario::at(Gate::Sandbox, waited).with(|it| it.survey.disks[0].free_bytes = Some(0))
    }

    #[test]
    fn the_disk_is_read_only() {
        let why = Scenario::at(Gate::Tasks, 20)
            .with(|it| it.survey.disks[0].is_read_only = true)
            .why();
        assert_snapshot!(
            why.is_stuck(Cause::NodeDisk)
                .blames(CulpritKind::Filesystem, "/")
        );
    }

    #[test]
    fn a_full_disk_is_a_cause_only_where_something_fails() {
        full(2).why().is_waiting(Cause::Unknown);
        let node = full(20).logs(
            Operation::StopSandbox,
            FailureKind::NoSpace,
            "no space left on device",
        );
        assert_snapshot!(
            node.why()
                .is_stuck(Cause::NodeDisk)
                .blames(CulpritKind::Filesystem, "/")
        );
    }

    #[test]
    fn a_rootfs_umount_waits_for_write_back() {
        let [sandbox, rootfs] = ["pause", "app"].map(|name| NodePath::new("/run/tasks").join(name));
        let mut node = Scenario::at(Gate::Tasks, 40)
            .mount(&NodePath::new("/run"), "tmpfs", "tmpfs")
            .mount(&sandbox, "overlay", "overlay")
            .change_mount(|it| it.upper_dir = Some(NodePath::new("/var/lib/containerd/7/fs")));
        for (index, path) in [sandbox, rootfs.clone()].into_iter().enumerate() {
            let paths = vec![(ContainerPath::Rootfs, path)];
            let container = Container {
                paths,
                ..node.listed()[index].container.clone()
            };
            node.survey.containers.push(container);
        }
        let why = node.waits(RUNTIME, &rootfs, KernelWait::Writeback).why();
        assert_snapshot!(
            why.is_waiting(Cause::NodeDisk)
                .blames(CulpritKind::Filesystem, "/")
        );
    }
}
