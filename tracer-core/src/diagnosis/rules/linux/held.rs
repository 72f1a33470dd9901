//! A process or kernel object holds a mount.

use std::collections::BTreeMap;

use super::obstacle;
use super::release::Release;
use crate::diagnosis::case::Case;
use crate::model::{Cause, Debounce, Effect, Errno, Finding, Holder, NodePath, Op};
use crate::node::layout::{Area, Place};
use crate::node::observation::Kubelet;
use crate::node::state::PodMount;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let mut targets: BTreeMap<&NodePath, (&Place, Vec<Holder>)> = BTreeMap::new();
    for pod_mount in case
        .scanned_mounts()
        .filter(|pod_mount| is_unmounted_with_pod(case, pod_mount))
    {
        let (_, holders) = targets
            .entry(&pod_mount.mount.point)
            .or_insert((pod_mount.place, Vec::new()));
        holders.extend(case.blockers(pod_mount));
    }
    for ((op, point), failure) in &case.pod.calls.failures {
        if (*op, failure.error) == (Op::Umount, Errno::BUSY) && !is_abandoned(case, &failure.place)
        {
            let (_, holders) = targets.entry(point).or_insert((&failure.place, Vec::new()));
            if holders.is_empty() {
                *holders = case.former_blockers(point, failure);
            }
        }
    }
    let held = targets
        .into_iter()
        .filter(|(_, (_, holders))| !holders.is_empty());
    held.map(|(point, (place, holders))| finding(case, point, place, holders))
        .collect()
}

/// A staged volume that no pod has any more has a rule of its own.
fn is_abandoned(case: &Case, place: &Place) -> bool {
    case.abandoned_stagings()
        .any(|(staged, _)| staged.path == place.top)
}

fn is_unmounted_with_pod(case: &Case, PodMount { mount, place, .. }: &PodMount) -> bool {
    // A global mount stays for as long as any pod uses it.
    let is_shared = || {
        let mut users = case.node.registry.places(&mount.point).into_iter();
        users.any(|user| user.uid != *case.uid && case.node.members(&user.uid).next().is_some())
    };
    let is_kept =
        matches!(place.area, Area::GlobalMount(_)) && (is_shared() || is_abandoned(case, place));
    case.can_be_busy(&place.area) && place.mount_point().as_ref() == Some(&mount.point) && !is_kept
}

pub fn finding(case: &Case, point: &NodePath, place: &Place, holders: Vec<Holder>) -> Finding {
    let (label, has_let_go) = (case.label(&place.area), holders[0].released);
    let summary = if has_let_go {
        format!("{label} could not be unmounted, but its holder has let go")
    } else {
        format!("{label} cannot be unmounted")
    };
    let warning = match place.area {
        _ if has_let_go => None,
        Area::GlobalMount(_) => Some(
            "the volume cannot be detached from this node, so no pod can use it on another"
                .to_owned(),
        ),
        _ => case.api.filter(|pod| pod.deletion.is_some()).map(|pod| {
            format!(
                "deleting {} with --force would leave this mount on the node",
                pod.name.name
            )
        }),
    };
    let evidence = match case.mounts.iter().find(|own| own.mount.point == *point) {
        Some(own) => format!("{} is mounted at {point}", own.mount.fs_type),
        None => format!("the umount of {point} failed as busy"),
    };
    let failure = case.pod.calls.failure(Op::Umount, point);
    let finding = Release::of(case, point, &holders)
        .into_finding(|next| obstacle(case, Cause::Held, place, summary, next))
        .at(point)
        .debounce(if may_pass(case, place, &holders) {
            Debounce::Transient
        } else {
            Debounce::Brief
        })
        .traced(failure.map(|failure| failure.as_call(Op::Umount, case.now())))
        .evidence([evidence])
        .warning(warning);
    let effect = if finding.blocking && (has_let_go || is_teardown_itself(case, &holders)) {
        Effect::Delays
    } else {
        finding.effect
    };
    finding.effect(effect).holders(holders)
}

/// Whether a second scan may find the holders gone, or replaced by others.
fn may_pass(case: &Case, place: &Place, holders: &[Holder]) -> bool {
    // runc is in a rootfs for a moment whenever it starts a container.
    let may_be_runc = matches!(place.area, Area::Rootfs(_)) && case.life.reason().is_none();
    // kubelet is in a volume for a moment whenever it measures or refreshes it.
    let is_passing =
        |pid| case.node.survey.kubelet == Kubelet::Running(pid) || case.is_short_lived(pid);
    may_be_runc
        || holders
            .iter()
            .all(|holder| holder.pid.is_some_and(is_passing))
}

/// On a slow node, kubelet and its helpers can be in a volume for many seconds.
fn is_teardown_itself(case: &Case, holders: &[Holder]) -> bool {
    let is_agent = |pid| {
        case.is_system_process(pid)
            || case
                .process(pid)
                .is_some_and(|process| case.node.survey.kubelet == Kubelet::Running(process.parent))
    };
    case.node.is_slow
        && !case.is_overdue()
        && holders
            .iter()
            .all(|holder| holder.pid.is_some_and(is_agent))
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    const HOLDER: Pid = Pid(812);

    fn held(gate: Gate) -> Scenario {
        Scenario::at(gate, 20)
            .process(HOLDER, "backup")
            .holds(HOLDER, &empty_dir().join("app.log"))
    }

    #[test]
    fn a_process_holds_a_volume() {
        let why = held(Gate::Volumes).why();
        assert_snapshot!(
            why.is_stuck(Cause::Held)
                .blames(CulpritKind::Process, "backup")
        );
    }

    #[test]
    fn a_traced_failure_is_the_evidence() {
        let why = held(Gate::Volumes)
            .fails(Op::Umount, &empty_dir(), Errno::BUSY, 2)
            .why();
        assert_eq!(why.is_stuck(Cause::Held).first().basis, Basis::Observed);
    }

    #[test]
    fn the_pods_own_process_is_no_holder() {
        Scenario::at(Gate::Containers, 5)
            .holds(WORKER, &empty_dir())
            .why()
            .is_waiting(Cause::GracePeriod);
    }

    #[test]
    fn a_holder_is_not_blamed_while_the_containers_run() {
        let findings = [
            (Cause::GracePeriod, Effect::Delays),
            (Cause::Held, Effect::BlocksNext),
        ];
        assert_snapshot!(held(Gate::Containers).why().finds(&findings));
    }

    #[test]
    fn a_holder_is_found_among_any_number_of_mounts() {
        let secret = |index| pod_path(&format!("volumes/kubernetes.io~secret/s{index}"));
        let node = (0..600).fold(Scenario::at(Gate::Volumes, 20), |node, index| {
            node.mount(&secret(index), "tmpfs", "tmpfs")
        });
        node.process(HOLDER, "backup")
            .holds(HOLDER, &secret(599))
            .why()
            .is_stuck(Cause::Held);
    }
}
