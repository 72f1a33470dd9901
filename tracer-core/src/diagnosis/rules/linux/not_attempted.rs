//! A mount is still there, nothing holds it, and nobody is unmounting it.

use crate::diagnosis::case::{Case, PodMount};
use crate::diagnosis::history::calls::MAX_BACK_OFF;
use crate::model::{Cause, Command, Debounce, Effect, Finding, NextStep, Op, Phase};
use crate::node::layout::Area;
use crate::node::observation::{ContainerState, Kubelet, Runtime};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    // kubelet comes to the volumes only when the containers and the sandbox are gone.
    let is_held_up = |finding: &Finding| {
        finding.blocking
            && finding.phase < Phase::Volumes
            && finding.cause != Cause::RuntimeUnresponsive
    };
    if !case.life.is_ending()
        || !case.is_idle()
        || case
            .runtime_containers(ContainerState::Running)
            .next()
            .is_some()
        || earlier.iter().any(is_held_up)
    {
        return Vec::new();
    }
    let forgotten = case
        .own_mounts()
        .filter(|mount| is_forgotten(case, mount, earlier));
    forgotten.map(|mount| finding(case, mount)).collect()
}

fn is_forgotten(
    case: &Case,
    PodMount { mount, place, .. }: &PodMount,
    earlier: &[Finding],
) -> bool {
    // A volume also waits for its subPaths.
    let is_in_the_way = |finding: &Finding| {
        let other = finding
            .path
            .as_ref()
            .and_then(|path| case.node.registry.place(path));
        finding.blocking
            && other.is_some_and(|other| {
                other.top == place.top
                    || (matches!(place.area, Area::Volume(_))
                        && other.area.volume_name() == place.area.volume_name())
            })
    };
    let failure = case.pod.calls.failure(Op::Umount, &mount.point);
    let awaits_retry =
        failure.is_some_and(|failure| case.now().since(failure.last.end) < MAX_BACK_OFF * 2);
    let awaits_runtime = matches!(
        (&place.area, &case.node.runtime),
        (Area::Rootfs(_), Runtime::Silent { .. })
    );
    place.area.holds_up_deletion()
        && !awaits_retry
        && !awaits_runtime
        && !earlier.iter().any(is_in_the_way)
}

fn finding(case: &Case, PodMount { mount, place, .. }: &PodMount) -> Finding {
    let area = &place.area;
    let summary = format!(
        "{} is still mounted, though nothing holds it and nobody is unmounting it",
        case.label(area)
    );
    let fix = match area.is_csi() {
        true => case.leave_to_csi("have kubelet take up its volumes again"),
        false => {
            let umount = Command::new(if mount.has_server() {
                "umount -c"
            } else {
                "umount"
            });
            NextStep::new(
                "unmount it, and kubelet does the rest",
                case.on_node(umount.arg(&mount.point)),
            )
        }
    };
    // A runtime that has written the container off no longer waits for its rootfs.
    let is_written_off = matches!(
        (area, &case.node.runtime),
        (Area::Rootfs(_), Runtime::Answered(_))
    );
    let has_kubelet = matches!(case.node.survey.kubelet, Kubelet::Running(_));
    let retry = format!(
        "kubelet may still retry within {} s",
        MAX_BACK_OFF.as_secs()
    );
    let blind = case
        .node
        .inspection
        .gaps
        .iter()
        .filter(|gap| gap.may_hide_holders());
    Finding::new(Cause::NotAttempted, area.phase(), summary, fix)
        .at(&mount.point)
        .effect(if is_written_off {
            Effect::Leaks
        } else {
            Effect::Blocks
        })
        .debounce(if has_kubelet {
            Debounce::Transient
        } else {
            Debounce::Idle
        })
        .evidence(area.volume_name().map(|_| retry))
        .evidence(
            blind
                .take(1)
                .map(|_| "if it proves busy, the holder is among what was not seen".to_owned()),
        )
}
