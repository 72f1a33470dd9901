//! A copy of a volume's mount, which the umount does not reach, keeps its device alive.

use std::collections::{BTreeMap, BTreeSet};

use super::obstacle;
use crate::diagnosis::case::{Case, mount_as_holder};
use crate::model::{Cause, Command, Effect, Finding, Holder, NextStep, NodePath, Phase, Via};
use crate::node::mount::{Device, Mount};
use crate::node::observation::Process;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let table = &case.node.inspection.mounts;
    let findings = devices(case).into_iter().filter_map(|(device, path)| {
        let is_leak =
            |mount: &&Mount| mount.device == device && !is_removed_by_teardown(case, mount);
        let leaks: Vec<&Mount> = table.iter().filter(is_leak).collect();
        // A device that the node itself has mounted elsewhere is not the pod's alone.
        let is_shared = leaks
            .iter()
            .any(|leak| leak.namespace == case.node.survey.namespace);
        (!is_shared).then(|| finding(case, &path, &leaks))?
    });
    findings.collect()
}

/// The block devices of the pod's volumes, each with its mount point on the node.
fn devices(case: &Case) -> BTreeMap<Device, NodePath> {
    let (survey, table) = (&case.node.survey, &case.node.inspection.mounts);
    let is_volume = |path: &NodePath| {
        let places = case.node.registry.places(path);
        places
            .iter()
            .any(|place| place.uid == *case.uid && place.area.phase() == Phase::Volumes)
    };
    let root = &case.node.registry.roots.kubelet;
    let homes = [root.join("pods"), root.join("plugins")]
        .map(|home| survey.mounts.containing(survey.namespace, &home));
    // A copy shows where the volume was mounted, even after the node has unmounted it.
    let copies = table
        .iter()
        .filter(|mount| mount.is_on_block_device())
        .filter_map(|mount| {
            let device = table.parent(mount)?.device;
            let home = homes.iter().flatten().find(|home| home.device == device)?;
            Some((
                mount.device,
                home.from_fs_path(&table.site(mount)?).filter(is_volume)?,
            ))
        });
    let remembered = case.pod.devices.iter().filter(|(device, (source, _))| {
        table
            .iter()
            .any(|mount| mount.device == **device && mount.source == *source)
    });
    copies
        .chain(remembered.map(|(device, (_, point))| (*device, point.clone())))
        .collect()
}

fn is_removed_by_teardown(case: &Case, mount: &Mount) -> bool {
    let table = &case.node.inspection.mounts;
    let own_namespaces: BTreeSet<_> = case
        .workers
        .iter()
        .chain(&case.sandbox)
        .filter_map(|member| member.namespace)
        .collect();
    let mut on_device = case
        .mounts
        .iter()
        .map(|own| own.mount)
        .filter(|own| own.device == mount.device);
    on_device.any(|own| {
        own.id == mount.id
            || table
                .reach(own)
                .is_some_and(|reach| table.is_reached(mount, &reach) && !table.is_shielded(mount))
    }) || (mount.namespace != case.node.survey.namespace
        && own_namespaces.contains(&mount.namespace))
}

fn finding(case: &Case, path: &NodePath, leaks: &[&Mount]) -> Option<Finding> {
    let resident = |mount: &Mount| -> Option<&Process> {
        let processes = case.node.survey.processes.values();
        processes
            .filter(|process| process.namespace == Some(mount.namespace))
            .min_by_key(|process| process.started)
    };
    let (first, process) = leaks
        .iter()
        .find_map(|leak| Some((leak, resident(leak)?)))?;
    let holders = leaks.iter().map(|leak| -> Holder {
        let mut holder = mount_as_holder(leak, Via::OtherMount);
        if let Some(process) = resident(leak) {
            case.identify(&mut holder, &process.actor);
        }
        holder
    });
    let place = case.place(path)?;
    let area = &place.area;
    let summary = format!(
        "a copy of {area} in another mount namespace keeps {} in use",
        first.source
    );
    // Entering the namespace first would run its own umount, which may be a pod's.
    let umount = Command::new("umount -c -N")
        .arg(process.actor.pid.to_string())
        .arg(&first.point);
    let next = if area.is_csi() && case.is_mounted(path) {
        NextStep::reads(
            "restart what has the copy, and give its mount HostToContainer propagation; to \
             see the copy",
            Command::new("findmnt -N")
                .arg(process.actor.pid.to_string())
                .words("-S")
                .arg(&first.source),
        )
    } else {
        let advice = "unmount that copy, and give its mount HostToContainer propagation";
        let harmed = case.bystanders().of_umount(&[first], false).err();
        case.unless(harmed, "unmount it", NextStep::destroys(advice, umount))
    };
    let finding = obstacle(case, Cause::LeakedMount, &place, summary, next)
        .blames(case.process_culprit(process))
        .at(path)
        .effect(Effect::Leaks)
        .holders(holders.collect())
        .evidence(["an umount on the node does not propagate to that copy".to_owned()])
        .warning(Some(
            "the pod can go, but the device cannot be safely detached or reused".to_owned(),
        ));
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    use crate::node::mount::{Mount, MountId, NamespaceId};

    const OTHER: NamespaceId = NamespaceId(2);

    /// Another namespace has a copy of each mount, as a slave of the node's or not.
    fn copied(is_slave: bool) -> Scenario {
        let mut node = Scenario::at(Gate::Volumes, 5)
            .csi_volume()
            .process(Pid(812), "exporter");
        let copy = |mount: Mount| Mount {
            id: MountId(mount.id.0 + 100),
            parent: MountId(mount.parent.0 + 100),
            namespace: OTHER,
            group: None,
            masters: Vec::from_iter(mount.group.filter(|_| is_slave)),
            ..mount
        };
        node.mounts
            .extend(node.mounts.clone().into_iter().map(copy));
        node.change_process(Pid(812), |it| it.namespace = Some(OTHER))
    }

    #[test]
    fn a_private_copy_keeps_the_device_in_use() {
        assert_snapshot!(copied(false).why().finds(&[
            (Cause::Unknown, Effect::Delays),
            (Cause::LeakedMount, Effect::Leaks)
        ]));
    }

    #[test]
    fn a_copy_that_the_umount_reaches_is_no_leak() {
        copied(true).why().is_waiting(Cause::Unknown);
    }
}
