//! A mount's server is gone, so every call into it fails.

use super::hung_filesystem::server_culprit;
use super::obstacle;
use crate::diagnosis::case::{Case, Umount};
use crate::model::{Cause, CulpritKind, Finding, NextStep};
use crate::node::observation::{FailureKind, FuseState};
use crate::node::state::PodMount;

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
    let is_logged = case.errors.iter().any(|error| {
        let is_inside = error
            .subject
            .path
            .as_ref()
            .is_some_and(|path| path.is_within(&mount.point));
        error.kind == FailureKind::Disconnected && is_inside && case.persists(error)
    });
    if !is_aborted && !is_logged && failure.is_none() {
        return None;
    }
    let whose = if *is_own {
        "its"
    } else {
        "under it is a mount whose"
    };
    let summary = format!(
        "{} is broken: {whose} {} server is gone",
        case.label(&place.area),
        mount.fs_type
    );
    let next = match case
        .csi_volumes()
        .find(|(_, path, _)| *is_own && *path == mount.point)
    {
        Some((_, _, csi)) => {
            let log = case.read_log_of(&case.driver_culprit(CulpritKind::CsiDriver, &csi.driver));
            NextStep::reads(
                format!(
                    "the CSI driver has to release the volume itself; to see why it does not, {}",
                    log.advice
                ),
                log.command,
            )
        }
        None if !is_aborted && failure.is_none() && !case.is_overdue() => case.await_retry(),
        None => case.unmount("unmount it", &[mount], Umount::Plain),
    };
    let evidence = if is_aborted {
        "the kernel has closed the FUSE connection, so calls fail with ENOTCONN"
    } else {
        "calls into the mount fail because its server no longer has it"
    };
    let finding = obstacle(case, Cause::BrokenMount, place, summary, next)
        .at(&mount.point)
        .blames(server_culprit(mount))
        .traced(failure.map(|((op, _), failure)| failure.as_call(*op, case.now())))
        .evidence([evidence.to_owned()]);
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn fuse(state: FuseState) -> Scenario {
        let node = Scenario::at(Gate::Volumes, 20).unmount(&empty_dir()).mount(
            &empty_dir(),
            "fuse.s3fs",
            "bucket",
        );
        let device = node.mount_at(&empty_dir()).device;
        node.with(|it| _ = it.inspection.fuse.insert(device, state))
    }

    #[test]
    fn the_fuse_server_has_died() {
        let why = fuse(FuseState::Aborted).why();
        assert_snapshot!(
            why.is_stuck(Cause::BrokenMount)
                .blames(CulpritKind::FileServer, "bucket")
        );
    }

    #[test]
    fn a_dead_mount_under_a_volume_is_one_finding() {
        let node =
            fuse(FuseState::Aborted).change_mount(|it| it.point = empty_dir().join("bucket"));
        node.why()
            .is_stuck(Cause::BrokenMount)
            .advises(Risk::Destroys, "umount -c");
    }

    #[test]
    fn a_server_that_runs_is_no_fault() {
        fuse(FuseState::Connected { waiting: 0 })
            .why()
            .is_waiting(Cause::Unknown);
    }
}
