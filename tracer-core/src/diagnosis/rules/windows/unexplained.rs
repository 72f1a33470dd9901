//! A removal is refused, and nothing that podhold can see has the path open.

use super::{Refusal, blind_spots, obstacle, refusals};
use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Culprit, CulpritKind, Debounce, Errno, Finding, NextStep, Op};
use crate::node::layout::{Area, SCRATCH_DISK};

pub fn judge(case: &Case, earlier: &[Finding]) -> Vec<Finding> {
    let unexplained = refusals(case).filter(|(_, _, failure)| {
        let is_explained = |finding: &Finding| finding.explains_busy(&failure.place);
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
    let (cause, reason) = if is_busy {
        (
            Cause::BusyUnexplained,
            "it is in use, and no holder was found",
        )
    } else {
        (
            Cause::Undeletable,
            "it is read-only, mapped or protected by its ACL",
        )
    };
    let fix = match place.area {
        _ if !is_busy => NextStep::reads(
            "see its attributes and its ACL",
            Command::powershell("Get-Item -Force -LiteralPath")
                .path(path)
                .words("| Format-List Attributes, {$_.GetAccessControl().AccessToString}"),
        ),
        Area::Layer(_) => NextStep::reads(
            "the usual reason is a scratch disk that is still attached; to see whether it is",
            Command::powershell("Get-DiskImage -ImagePath").path(&place.top.join(SCRATCH_DISK)),
        ),
        _ => NextStep::reads(
            "scan the node's handles as an administrator, and trace the next attempt",
            Command::powershell("podhold why --wait 130s").arg(case.uid.as_str()),
        ),
    };
    let summary = format!("{label} cannot be removed: {reason}");
    let finding = obstacle(case, cause, place, summary, fix)
        .at(path)
        .about(&place.top)
        .traced(Some(failure.as_call(op, case.now())))
        // Go clears a read-only attribute and tries again at once.
        .debounce(if is_busy {
            Debounce::None
        } else {
            Debounce::Brief
        })
        .evidence([format!("called by {}", failure.caller)])
        .evidence(blind_spots(case).filter(|_| is_busy));
    let culprit = (!is_busy).then(|| Culprit::at(CulpritKind::File, path));
    Finding { culprit, ..finding }
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn refused(error: Errno) -> Answer {
        let node = Scenario::windows_at(Gate::Volumes, 20);
        let file = node.volume_file();
        node.fails(Op::Unlink, &file, error, 3).why()
    }

    #[test]
    fn a_file_is_in_use_with_no_holder_in_sight() {
        assert_snapshot!(refused(Errno::SHARING_VIOLATION).is_stuck(Cause::BusyUnexplained));
    }

    #[test]
    fn a_file_is_protected() {
        refused(Errno::CANNOT_DELETE)
            .is_stuck(Cause::Undeletable)
            .advises(Risk::Reads, "Get-Item");
    }

    #[test]
    fn go_tries_a_directory_before_it_empties_it() {
        refused(Errno::DIRECTORY_NOT_EMPTY).is_waiting(Cause::Unknown);
    }
}
