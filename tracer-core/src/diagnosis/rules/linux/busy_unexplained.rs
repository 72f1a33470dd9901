//! A call fails as busy, and nothing that podhold can see is the reason.

use super::effect_in;
use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Debounce, Errno, Finding, NextStep, Op};
use crate::node::layout::Area;

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let failures = case
        .pod
        .calls
        .failures
        .iter()
        .filter(|((_, path), failure)| {
            failure.error == Errno::BUSY
            && !failure.is_resolved
            && failure.explanation.is_none()
            // A scan from before the failure can have missed its holder.
            && failure.open_since <= case.now()
            // Every teardown retries the cgroup a few times.
            && failure.place.area != Area::Cgroup
            && !earlier.iter().any(|finding| finding.explains_busy(path, &failure.place))
        });
    let findings = failures.map(|((op, path), failure)| {
        let area = &failure.place.area;
        let summary = format!(
            "{} cannot be {}: it is busy, and no holder was found",
            case.label(area),
            if *op == Op::Umount {
                "unmounted"
            } else {
                "removed"
            },
        );
        let blind = case
            .node
            .inspection
            .gaps
            .iter()
            .filter(|gap| gap.may_hide_holders());
        let fix = NextStep::new(
            "trace the next attempt, which names a holder that comes and goes",
            Command::new("podhold why --wait 130s").arg(case.uid.as_str()),
        );
        Finding::new(Cause::BusyUnexplained, area.phase(), summary, fix)
            .at(path)
            .effect(effect_in(area))
            .traced(Some(failure.as_call(*op, case.now())))
            // The runtime retries within 50 ms, and a passing stat is enough to fail it once.
            .debounce(if matches!(area, Area::Rootfs(_)) {
                Debounce::Brief
            } else {
                Debounce::None
            })
            .evidence([
                format!("called by {}", failure.caller),
                "a call still in progress holds a mount, and so does an NFS export".to_owned(),
            ])
            .evidence(blind.map(|gap| format!("not seen: {gap}")))
    });
    findings.collect()
}
