//! A mount on a directory above one of the pod's mounts hides it, so no umount can reach it.

use std::collections::BTreeMap;

use super::obstacle;
use crate::diagnosis::case::{Case, Umount, mount_as_holder};
use crate::model::{Cause, Command, Culprit, CulpritKind, Finding, NextStep, Via};
use crate::node::mount::{Mount, MountId};
use crate::node::state::PodMount;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let survey = &case.node.survey;
    let mut covers: BTreeMap<MountId, (&Mount, &PodMount)> = BTreeMap::new();
    for own in case
        .own_mounts()
        .filter(|own| own.place.area.holds_up_deletion() && case.can_be_busy(&own.place.area))
    {
        let reached = survey.mounts.containing(survey.namespace, &own.mount.point);
        if let Some(cover) = reached.filter(|reached| reached.point != own.mount.point) {
            covers.entry(cover.id).or_insert((cover, own));
        }
    }
    covers
        .into_values()
        .map(|(cover, own)| finding(case, cover, own))
        .collect()
}

fn finding(case: &Case, cover: &Mount, PodMount { mount, place, .. }: &PodMount) -> Finding {
    let summary = format!(
        "{} cannot be unmounted: another mount covers its path",
        case.label(&place.area)
    );
    // One that covers more than this pod may be what the rest of the node now runs on.
    let next = if case.place(&cover.point).is_some() {
        case.unmount("unmount the one on top", &[cover], Umount::Plain)
    } else {
        NextStep::reads(
            "it covers more than this pod, so find out who made it before you remove it",
            case.on_node(Command::new("findmnt -o +PROPAGATION").arg(&cover.point)),
        )
    };
    obstacle(case, Cause::CoveredMount, place, summary, next)
        .at(&mount.point)
        .blames(Culprit::at(CulpritKind::Mount, &cover.point))
        .holders(vec![mount_as_holder(cover, Via::Mount)])
        .evidence([format!(
            "{} is mounted at {}, over the way to {}",
            cover.fs_type, cover.point, mount.point
        )])
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn covered(point: &NodePath) -> Scenario {
        Scenario::at(Gate::Volumes, 20).mount(point, "tmpfs", "cover")
    }

    #[test]
    fn a_mount_hides_the_volume() {
        let cover = pod_path("volumes");
        let why = covered(&cover).why();
        assert_snapshot!(
            why.is_stuck(Cause::CoveredMount)
                .blames(CulpritKind::Mount, cover)
        );
    }

    #[test]
    fn it_explains_the_failures_on_every_volume_under_it() {
        let token = pod_path("volumes/kubernetes.io~projected/token");
        let node = Scenario::at(Gate::Volumes, 20).mount(&token, "tmpfs", "tmpfs");
        let node = node.mount(&pod_path(""), "ext4", "/dev/vda1").fails(
            Op::Unlink,
            &token,
            Errno::BUSY,
            3,
        );
        let node = node.logs(
            Operation::UnmountVolume,
            FailureKind::Busy,
            "device or resource busy",
        );
        node.why().is_stuck(Cause::CoveredMount);
        node.change_error(|it| it.subject.volume = Some(Name::new("token")))
            .why()
            .is_stuck(Cause::CoveredMount);
    }

    #[test]
    fn one_over_every_pod_is_not_unmounted_on_a_guess() {
        let why = covered(&NodePath::new("/var/lib/kubelet")).why();
        why.is_stuck(Cause::CoveredMount)
            .advises(Risk::Reads, "findmnt");
    }

    #[test]
    fn a_mount_elsewhere_hides_nothing() {
        covered(&NodePath::new("/var/lib/other"))
            .why()
            .is_waiting(Cause::Unknown);
    }
}
