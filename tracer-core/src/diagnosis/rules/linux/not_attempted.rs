//! A volume is still mounted, nothing holds it, and kubelet has let its longest back-off pass
//! without an attempt to unmount it.

use super::{is_volume_explained, obstacle};
use crate::diagnosis::case::{Case, Umount};
use crate::diagnosis::thresholds::{MAX_BACK_OFF, OVERDUE};
use crate::model::{Cause, Culprit, CulpritKind, Debounce, Finding, Gate, Op};
use crate::node::state::PodMount;

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let is_kubelet_well = case.kubelet().is_some()
        && !earlier
            .iter()
            .any(|finding| finding.cause == Cause::KubeletStalled);
    let Some(witness) = witness(case)
        .filter(|_| case.gate == Some(Gate::Volumes) && is_kubelet_well && case.is_overdue())
    else {
        return Vec::new();
    };
    let forgotten = case
        .own_mounts()
        .filter(|own| is_forgotten(case, own, earlier));
    forgotten.map(|own| finding(case, own, witness)).collect()
}

/// What would have shown an attempt, had there been one.
fn witness(case: &Case) -> Option<&'static str> {
    let was_traced = case.node.is_traced
        && case
            .pod
            .gate
            .is_some_and(|seen| seen.traced_for >= MAX_BACK_OFF);
    if was_traced {
        return Some("no umount of it has been traced");
    }
    case.is_log_clean()
        .then_some("kubelet has logged no attempt to unmount it")
}

fn is_forgotten(
    case: &Case,
    PodMount { mount, place, .. }: &PodMount,
    earlier: &[Finding],
) -> bool {
    // A CSI driver may be at work on its volume unseen, and only it may unmount that.
    let Some(volume) = place.area.volume_name().filter(|_| !place.area.is_csi()) else {
        return false;
    };
    let failure = case.pod.calls.failure(Op::Umount, &mount.point);
    let was_attempted = failure.is_some_and(|failure| case.now().since(failure.last.end) < OVERDUE)
        || case.volume_error(volume).is_some()
        || case
            .pending()
            .any(|pending| case.volume_of(&pending.subject).as_ref() == Some(volume));
    !was_attempted && !is_volume_explained(case, volume, earlier)
}

fn finding(case: &Case, PodMount { mount, place, .. }: &PodMount, witness: &str) -> Finding {
    let summary = format!(
        "{} is still mounted, though nothing holds it, and kubelet does not try to unmount it",
        case.label(&place.area)
    );
    let next = case.unmount(
        "unmount it, and kubelet does the rest",
        &[mount],
        Umount::Plain,
    );
    obstacle(case, Cause::NotAttempted, place, summary, next)
        .at(&mount.point)
        .blames(Culprit::at(CulpritKind::Mount, &mount.point))
        .debounce(Debounce::Transient)
        .evidence([format!(
            "{witness} for longer than its longest back-off, {} s",
            MAX_BACK_OFF.as_secs()
        )])
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    #[test]
    fn kubelet_never_tries_to_unmount_it() {
        let why = Scenario::at(Gate::Volumes, 200).why();
        assert_snapshot!(
            why.is_stuck(Cause::NotAttempted)
                .blames(CulpritKind::Mount, empty_dir())
        );
    }

    #[test]
    fn its_longest_back_off_has_to_pass_first() {
        Scenario::at(Gate::Volumes, 100)
            .why()
            .is_waiting(Cause::Unknown);
    }

    #[test]
    fn without_a_log_or_a_trace_nobody_knows() {
        Scenario::at(Gate::Volumes, 200)
            .without_logs()
            .why()
            .is_stuck(Cause::Unknown);
    }
}
