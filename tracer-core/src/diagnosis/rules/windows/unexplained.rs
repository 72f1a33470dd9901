//! A removal is refused, and nothing that podhold can see has the path open.

use super::{Refusal, effect_in, refusals};
use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Debounce, Errno, Finding, NextStep, Op};
use crate::node::layout::{Area, SCRATCH_DISK};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let unexplained = refusals(case).filter(|(_, path, failure)| {
        let is_explained = |finding: &Finding| finding.explains_busy(path, &failure.place);
        // Go tries a directory before it empties it, so this only adds to a known cause.
        ![Errno::DIRECTORY_NOT_EMPTY, Errno::DELETE_PENDING].contains(&failure.error)
            && failure.explanation.is_none()
            // A scan from before the failure can have missed its holder.
            && failure.open_since <= case.now()
            && !earlier.iter().any(is_explained)
    });
    unexplained.map(|refusal| finding(case, refusal)).collect()
}

fn finding(case: &Case, (op, path, failure): Refusal) -> Finding {
    let place = &failure.place;
    let label = case.label(&place.area);
    let is_busy = op == Op::Rename
        || [Errno::SHARING_VIOLATION, Errno::USER_MAPPED_FILE].contains(&failure.error);
    let (cause, reason) = match is_busy {
        true => (
            Cause::BusyUnexplained,
            "it is in use, and no holder was found",
        ),
        false => (
            Cause::Undeletable,
            "it is read-only, mapped or protected by its ACL",
        ),
    };
    let fix = match place.area {
        _ if !is_busy => NextStep::new(
            "see its attributes and its ACL",
            Command::powershell("Get-Item -Force -LiteralPath")
                .path(path)
                .words("| Format-List Attributes, {$_.GetAccessControl().AccessToString}"),
        ),
        Area::Layer(_) => NextStep::new(
            "the usual reason is a scratch disk that is still attached; to see whether it is",
            Command::powershell("Get-DiskImage -ImagePath").path(&place.top.join(SCRATCH_DISK)),
        ),
        _ => NextStep::new(
            "scan the node's handles as an administrator, and trace the next attempt",
            Command::powershell("podhold why --wait 130s").arg(case.uid.as_str()),
        ),
    };
    let gaps = case.node.inspection.gaps.iter();
    let blind = gaps.filter(|gap| is_busy && gap.may_hide_holders());
    let summary = format!("{label} cannot be removed: {reason}");
    Finding::new(cause, place.area.phase(), summary, fix)
        .at(path)
        .about(&place.top)
        .effect(effect_in(case, place))
        .traced(Some(failure.as_call(op, case.now())))
        // Go clears a read-only attribute and tries again at once.
        .debounce(if is_busy {
            Debounce::None
        } else {
            Debounce::Brief
        })
        .evidence([format!("called by {}", failure.caller)])
        .evidence(blind.map(|gap| format!("not seen: {gap}")))
}
