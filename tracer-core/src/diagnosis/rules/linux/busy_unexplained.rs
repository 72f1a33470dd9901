//! A call fails as busy, and nothing that podhold can see is the reason.

use super::{blind_spots, is_volume_explained, obstacle};
use crate::diagnosis::case::Case;
use crate::diagnosis::history::calls::Failure;
use crate::model::{Cause, Debounce, Effect, Errno, Finding, Name, NextStep, NodePath, Op};
use crate::node::layout::{Area, Place};
use crate::node::observation::FailureKind;
use crate::node::state::PodMount;

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let failures = case.pod.calls.failures.iter();
    let unexplained = failures.filter(|(_, failure)| is_unexplained(case, failure, earlier));
    let mut findings: Vec<Finding> = unexplained
        .map(|((op, path), failure)| traced(case, *op, path, failure))
        .collect();

    let is_open = |volume: &&Name| {
        !is_volume_explained(case, volume, earlier) && !is_volume_explained(case, volume, &findings)
    };
    let mounts = case
        .own_mounts()
        .filter(|own| own.place.area.volume_name().filter(is_open).is_some());
    let logged: Vec<Finding> = mounts.filter_map(|own| logged(case, own)).collect();
    findings.extend(logged);
    findings
}

fn is_unexplained(case: &Case, failure: &Failure, earlier: &[Finding]) -> bool {
    let is_open =
        failure.error == Errno::BUSY && !failure.is_resolved && failure.explanation.is_none();
    // A scan from before the failure can have missed its holder.
    let is_scanned = failure.open_since <= case.now();
    // Every teardown retries the cgroup a few times.
    let is_expected = failure.place.area == Area::Cgroup;
    is_open
        && is_scanned
        && !is_expected
        && !earlier
            .iter()
            .any(|finding| finding.explains_busy(&failure.place))
}

fn busy(case: &Case, place: &Place, summary: String) -> Finding {
    let next = NextStep::reads(
        "trace the next attempt, which names a holder that comes and goes",
        case.podhold("why --wait 130s"),
    );
    obstacle(case, Cause::BusyUnexplained, place, summary, next)
}

fn traced(case: &Case, op: Op, path: &NodePath, failure: &Failure) -> Finding {
    let place = &failure.place;
    let action = if op == Op::Umount {
        "unmounted"
    } else {
        "removed"
    };
    let summary = format!(
        "{} cannot be {action}: it is busy, and no holder was found",
        case.label(&place.area)
    );
    // A passing stat is enough to fail one attempt. The runtime makes the next within 50 ms.
    let quote = case.quote_for(place);
    let has_repeated = failure.attempts > 1 || quote.is_some_and(|quote| quote.count > 1);
    let finding = busy(case, place, summary)
        .at(path)
        .traced(Some(failure.as_call(op, case.now())))
        .debounce(if matches!(place.area, Area::Rootfs(_)) {
            Debounce::Brief
        } else {
            Debounce::None
        })
        .evidence([
            format!("called by {}", failure.caller),
            "a call that is still in progress holds a mount too".to_owned(),
        ])
        .evidence(blind_spots(case));
    if finding.blocking && !has_repeated {
        finding.effect(Effect::Delays)
    } else {
        finding
    }
}

/// The holder may have let go since, and only the next attempt can tell.
fn logged(case: &Case, PodMount { mount, place, .. }: &PodMount) -> Option<Finding> {
    let error = case.volume_error(place.area.volume_name()?)?;
    if error.kind != FailureKind::Busy
        || error
            .subject
            .path
            .as_ref()
            .is_some_and(|path| !path.is_within(&place.top))
    {
        return None;
    }
    let summary = format!(
        "{} was busy at kubelet's last attempt, and nothing holds it now",
        case.label(&place.area)
    );
    let finding = busy(case, place, summary)
        .at(&mount.point)
        .effect(Effect::Delays)
        // A second scan may catch a holder that comes and goes.
        .debounce(Debounce::Transient)
        .evidence(["if its holder has let go, the next attempt succeeds".to_owned()])
        .evidence(blind_spots(case));
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn busy(attempts: u64) -> Scenario {
        Scenario::at(Gate::Volumes, 20).fails(Op::Umount, &empty_dir(), Errno::BUSY, attempts)
    }

    #[test]
    fn an_umount_keeps_failing_with_no_holder_in_sight() {
        let why = busy(3).why().is_stuck(Cause::BusyUnexplained);
        assert_eq!(
            (why.first().basis, &why.first().culprit),
            (Basis::Observed, &None)
        );
        assert_snapshot!(why);
    }

    #[test]
    fn one_failure_can_be_a_passing_stat() {
        busy(1).why().is_waiting(Cause::BusyUnexplained);
    }

    #[test]
    fn kubelet_backs_off_after_the_holder_has_gone() {
        let node = Scenario::at(Gate::Volumes, 600).logs(
            Operation::UnmountVolume,
            FailureKind::Busy,
            "target is busy",
        );
        let node = node.change_error(|it| it.retry_at = Some(wall_ago(0) + seconds(100)));
        assert_snapshot!(node.why().is_waiting(Cause::BusyUnexplained));
    }
}
