//! A mount's server is gone, so every call into it fails.

use super::effect_in;
use crate::diagnosis::case::{Case, PodMount};
use crate::model::{Cause, Command, Finding, NextStep};
use crate::node::observation::FuseState;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let served = case
        .mounts
        .iter()
        .filter(|pod_mount| pod_mount.mount.has_server());
    served
        .filter_map(|pod_mount| finding(case, pod_mount))
        .collect()
}

fn finding(
    case: &Case,
    PodMount {
        mount,
        place,
        is_own,
    }: &PodMount,
) -> Option<Finding> {
    let mut failures = case.pod.calls.failures.iter();
    let failure = failures.find(|((_, path), failure)| {
        failure.error.is_disconnection() && path.is_within(&mount.point)
    });
    let is_aborted = case.node.inspection.fuse.get(&mount.device) == Some(&FuseState::Aborted);
    if !is_aborted && failure.is_none() {
        return None;
    }
    let summary = format!(
        "{} is broken: {} {} server is gone",
        case.label(&place.area),
        if *is_own {
            "its"
        } else {
            "under it is a mount whose"
        },
        mount.fs_type,
    );
    let fix = match *is_own && place.area.is_csi() {
        true => case.leave_to_csi("see that the driver runs, then have kubelet try again"),
        false => NextStep::new(
            "unmount it",
            case.on_node(Command::new("umount -c").arg(&mount.point)),
        ),
    };
    let finding = Finding::new(Cause::BrokenMount, place.area.phase(), summary, fix)
        .at(&mount.point)
        .effect(effect_in(&place.area))
        .traced(failure.map(|((op, _), failure)| failure.as_call(*op, case.now())))
        .evidence(is_aborted.then(|| {
            "the kernel has closed the FUSE connection, so calls fail with ENOTCONN".to_owned()
        }));
    Some(finding)
}
