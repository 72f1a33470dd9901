//! The containers are gone, and kubelet has let its longest back-off pass without an attempt to
//! remove the volumes. That has been reported of pods whose mounts had timed out.

use super::super::{is_explained_up_to, some_of};
use crate::diagnosis::case::{Case, Service};
use crate::diagnosis::thresholds::MAX_BACK_OFF;
use crate::model::{Cause, Debounce, Finding, Gate, Risk};
use crate::node::observation::Operation;

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let is_unmount = |operation| operation == Operation::UnmountVolume;
    let was_attempted = case.errors.iter().any(|error| is_unmount(error.operation))
        || case.pending().any(|pending| is_unmount(pending.operation))
        || super::refusals(case).next().is_some();
    // A CSI driver may be at work on its volume unseen.
    let left = case.unmounted_volumes().map(|(_, place)| place.area);
    let left = Vec::from_iter(left.filter(|area| !area.is_csi()));
    let is_forgotten = case.gate == Some(Gate::Volumes)
        && case.is_overdue()
        && case.kubelet().is_some()
        && case.is_log_clean()
        && !was_attempted
        && !left.is_empty()
        && !is_explained_up_to(Gate::Volumes, earlier);
    if !is_forgotten {
        return Vec::new();
    }
    let summary = format!(
        "kubelet does not try to remove {}, though nothing is in the way",
        some_of(left)
    );
    let advice =
        "restart kubelet, which finds the volumes again and leaves running containers alone";
    let next = case.restart(Service::Kubelet, Risk::Destroys, advice);
    let evidence = format!(
        "kubelet has logged no attempt for longer than its longest back-off, {} s",
        MAX_BACK_OFF.as_secs()
    );
    let finding = Finding::new(Cause::NotAttempted, Gate::Volumes, summary, next)
        .blames(case.owner_of(Gate::Volumes))
        .debounce(Debounce::Transient)
        .evidence([evidence]);
    vec![finding]
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    #[test]
    fn the_container_is_gone_and_kubelet_never_removes_the_volumes() {
        let why = Scenario::windows_at(Gate::Volumes, 600).why();
        let why = why.is_stuck(Cause::NotAttempted);
        why.blames(CulpritKind::Kubelet, "kubelet")
            .advises(Risk::Destroys, "Restart-Service");
    }

    #[test]
    fn its_longest_back_off_has_to_pass_first() {
        let why = Scenario::windows_at(Gate::Volumes, 100).why();
        why.is_waiting(Cause::Unknown);
    }

    #[test]
    fn without_its_log_nobody_knows() {
        let why = Scenario::windows_at(Gate::Volumes, 600)
            .without_logs()
            .why();
        why.is_stuck(Cause::Unknown);
    }

    #[test]
    fn an_attempt_that_has_no_result_yet_is_one() {
        let node = Scenario::windows_at(Gate::Volumes, 600);
        let why = node.pending(Operation::UnmountVolume, 590).why();
        why.is_stuck(Cause::Unknown);
    }
}
