//! The containers are gone, no handle is open, and the volumes stay.
//!
//! With the API server or a traced teardown, `kubelet_stalled` can say how long for. This is
//! the same verdict from present state alone.

use crate::diagnosis::case::Case;
use crate::diagnosis::history::calls::MAX_BACK_OFF;
use crate::diagnosis::history::timeline::Sign;
use crate::diagnosis::rules::common::grace_period;
use crate::diagnosis::rules::some_of;
use crate::model::{Cause, Debounce, Effect, Finding, NextStep, Phase};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let has_clock = grace_period::deadline(case).is_some() || case.pod.timeline.sign != Sign::None;
    if !case.life.is_ending()
        || case.phase() != Some(Phase::Volumes)
        || has_clock
        || !case.pod.calls.failures.is_empty()
        || earlier
            .iter()
            .any(|finding| finding.effect != Effect::Leaks)
    {
        return Vec::new();
    }
    let summary = "the containers are gone and no handle is in the way, but kubelet has not removed the volumes";
    let fix = NextStep::new(
        "restart kubelet, which leaves running containers alone",
        case.restart_kubelet(),
    );
    let left = some_of(case.volumes().iter().map(|left| &left.volume));
    let is_blind = (case.node.inspection.gaps.iter()).any(|gap| gap.may_hide_holders());
    let doubt = is_blind.then(|| "a holder could be among what was not seen".to_owned());
    let finding = Finding::new(
        Cause::KubeletStalled,
        Phase::Volumes,
        summary.to_owned(),
        fix,
    )
    .about("kubelet")
    .debounce(Debounce::Transient)
    .evidence([
        format!("left to remove: {left}"),
        format!(
            "kubelet may still retry within {} s",
            MAX_BACK_OFF.as_secs()
        ),
    ])
    .evidence(doubt);
    vec![finding]
}
