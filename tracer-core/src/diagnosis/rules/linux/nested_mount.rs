//! Another mount sits on or under a pod's path.

use std::collections::BTreeMap;

use super::{obstacle, some_of};
use crate::diagnosis::case::{Case, Umount, mount_as_holder};
use crate::model::{
    Cause, Command, Culprit, CulpritKind, Effect, Errno, Finding, Holder, NextStep, NodePath, Op,
    Via, text,
};
use crate::node::layout::Area;
use crate::node::state::PodMount;

/// An explosion's finding counts the rest.
const MAX_LISTED: usize = 16;
const MAX_DESCRIBED: usize = 3;

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    // A plain umount is no step for a mount whose server hangs, and kubelet deletes nothing in it.
    let is_explained = |PodMount { mount, .. }: &PodMount| {
        earlier.iter().any(|finding| match finding.cause {
            Cause::CoveredMount => finding.covers(&mount.point),
            Cause::HungFilesystem | Cause::BrokenMount => {
                finding.effect != Effect::Delays && finding.path.as_ref() == Some(&mount.point)
            }
            _ => false,
        })
    };
    let groups = intruders(case)
        .into_values()
        .filter(|group| !group.iter().all(|intruder| is_explained(intruder)));
    groups.map(|intruders| finding(case, &intruders)).collect()
}

/// The mounts that teardown does not expect, by the top of their area, outermost first.
pub fn intruders<'c>(case: &'c Case) -> BTreeMap<&'c NodePath, Vec<&'c PodMount<'c>>> {
    let history = &case.pod.calls;
    // kubelet unmounts an emptyDir only if it is in memory, and removes any other.
    let is_removed_unawares = |point: &NodePath| {
        history
            .failure(Op::Unlink, point)
            .is_some_and(|failure| failure.error == Errno::BUSY)
            && history.failure(Op::Umount, point).is_none()
    };
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod_mount in &case.mounts {
        let is_intruder = !pod_mount.is_own || is_removed_unawares(&pod_mount.mount.point);
        if is_intruder && is_in_the_way(case, pod_mount) {
            groups
                .entry(&pod_mount.place.top)
                .or_default()
                .push(pod_mount);
        }
    }
    groups
        .values_mut()
        .for_each(|group| group.sort_by_key(|intruder| intruder.mount.point.depth()));
    groups
}

fn is_in_the_way(case: &Case, intruder: &PodMount) -> bool {
    match intruder.place.area {
        // A lazy umount takes the mounts under it along. A driver may stage a volume as it likes.
        Area::Shm | Area::Netns | Area::Logs | Area::GlobalMount(_) => false,
        Area::Rootfs(_) if case.unmounts_rootfs_recursively() => {
            case.can_be_busy(&intruder.place.area) && !case.blockers(intruder).is_empty()
        }
        _ => true,
    }
}

fn finding(case: &Case, intruders: &[&PodMount]) -> Finding {
    let PodMount {
        mount: first,
        place,
        ..
    } = intruders[0];
    let host = place.mount_point().filter(|point| {
        !intruders[0].is_own && case.own_mounts().any(|own| own.mount.point == *point)
    });
    let is_on_top = place.mount_point().as_ref() == Some(&first.point);
    let summary = format!(
        "{} cannot be {}: {} {} it",
        case.label(&place.area),
        if host.is_some() {
            "unmounted"
        } else {
            "removed"
        },
        if intruders.len() == 1 {
            "another mount is".to_owned()
        } else {
            format!("{} are", text::count(intruders.len(), "other mount"))
        },
        if is_on_top { "on top of" } else { "under" },
    );

    let is_deleted = host.is_none()
        && matches!(&place.area, Area::Volume(volume) if volume.kind.is_deleted_as_tree());
    let warning = (is_deleted && !first.is_read_only).then(|| {
        "DATA LOSS: kubelet descends into this mount and deletes the files in it, at every \
         attempt"
            .to_owned()
    });

    let history = &case.pod.calls;
    let busy = |op, path| {
        history
            .failure(op, path)
            .filter(|failure| failure.error == Errno::BUSY)
            .map(|failure| failure.as_call(op, case.now()))
    };
    let call = host.iter().find_map(|point| busy(Op::Umount, point));
    let call = call.or_else(|| {
        intruders
            .iter()
            .find_map(|intruder| busy(Op::Unlink, &intruder.mount.point))
    });

    let listed = || intruders.iter().take(MAX_LISTED);
    let blockers = listed().flat_map(|intruder| case.blockers(intruder));
    let mut users: Vec<String> = blockers
        .filter_map(|holder| Some(format!("{} (pid {})", holder.comm?, holder.pid?)))
        .collect();
    users.dedup();
    let mounts: Vec<Holder> = listed()
        .map(|intruder| mount_as_holder(intruder.mount, Via::Mount))
        .collect();
    let entries = mounts.iter().take(MAX_DESCRIBED).map(|mount| {
        let source = mount.device.clone().unwrap_or_default();
        format!("{source} is mounted at {}", mount.path)
    });
    obstacle(
        case,
        Cause::NestedMount,
        place,
        summary,
        fix(case, intruders, is_on_top),
    )
    .at(host.as_ref().unwrap_or(&first.point))
    .about(&place.top)
    .blames(Culprit::at(CulpritKind::Mount, &first.point))
    .traced(call)
    .evidence(entries)
    .holders(mounts)
    .evidence(
        (!users.is_empty()).then(|| format!("that mount is itself in use by {}", some_of(users))),
    )
    .warning(warning)
}

fn fix(case: &Case, intruders: &[&PodMount], is_on_top: bool) -> NextStep {
    if is_on_top && intruders[0].place.area.is_csi() {
        let findmnt = case.on_node(Command::new("findmnt").arg(&intruders[0].mount.point));
        return NextStep::reads(
            "the CSI driver takes one mount off at each attempt, and has to release the last \
             itself; to see them",
            findmnt,
        );
    }
    let innermost_first = intruders.iter().rev().take(MAX_LISTED);
    let mounts = Vec::from_iter(innermost_first.map(|intruder| intruder.mount));
    let advice = if intruders.len() == 1 {
        "unmount it"
    } else {
        "unmount them"
    };
    case.unmount(advice, &mounts, Umount::Plain)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    #[test]
    fn a_mount_sits_under_a_volume() {
        let point = empty_dir().join("cache");
        let why = Scenario::at(Gate::Volumes, 20)
            .mount(&point, "tmpfs", "tmpfs")
            .why();
        assert_snapshot!(
            why.is_stuck(Cause::NestedMount)
                .blames(CulpritKind::Mount, point)
        );
    }

    #[test]
    fn kubelet_deletes_what_is_mounted_in_a_plain_directory() {
        let node = Scenario::at(Gate::Volumes, 20).unmount(&empty_dir());
        let why = node
            .mount(&empty_dir().join("data"), "ext4", "/dev/vdc")
            .why()
            .is_stuck(Cause::NestedMount);
        assert!(
            why.first()
                .warning
                .as_ref()
                .unwrap()
                .starts_with("DATA LOSS")
        );
    }

    #[test]
    fn a_sub_path_is_kubelets_own_mount() {
        let node = Scenario::at(Gate::Volumes, 20).mount(
            &pod_path("volume-subpaths/data/app/0"),
            "tmpfs",
            "tmpfs",
        );
        node.why().is_waiting(Cause::Unknown);
    }
}
