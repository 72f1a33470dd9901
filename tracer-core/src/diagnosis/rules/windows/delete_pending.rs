//! A deleted file is still open, so its name stays and its directory cannot go.

use super::steps::release;
use super::{blockers_by_area, obstacle, refusals};
use crate::diagnosis::case::{Case, FileHolder};
use crate::model::{Cause, Command, Debounce, Errno, Finding, NextStep, NodePath, Via};
use crate::node::layout::Place;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    // Once the last handle closes the file is gone, so who has let go is of no interest.
    let is_wanted =
        |held: &FileHolder| held.holder.via == Via::DeletedFile && !held.holder.released;
    let mut findings = Vec::new();
    for holders in blockers_by_area(case, is_wanted) {
        let FileHolder { holder, place, .. } = &holders[0];
        let finding =
            finding(case, place, &holder.path, release(case, holder)).blames(holder.into());
        findings.push(finding.holders(holders.iter().map(|held| held.holder.clone()).collect()));
    }
    for (_, path, failure) in refusals(case) {
        let is_known = case.file_holders().any(|held| held.holder.path == *path);
        if failure.error == Errno::DELETE_PENDING && !is_known && failure.open_since <= case.now() {
            let fix = NextStep::reads(
                "find who has it open, on the node",
                Command::powershell("podhold holders").arg(case.uid.as_str()),
            );
            let unseen = "its holder was not found".to_owned();
            findings.push(finding(case, &failure.place, path, fix).evidence([unseen]));
        }
    }
    findings
}

fn finding(case: &Case, place: &Place, path: &NodePath, fix: NextStep) -> Finding {
    let summary = format!(
        "{} cannot be removed: a deleted file is still open",
        case.label(&place.area)
    );
    // The directory above it fails as not empty.
    let refusal = refusals(case)
        .filter(|(_, refused, _)| path.is_within(refused))
        .max_by_key(|(_, refused, _)| refused.depth());
    obstacle(case, Cause::DeletePending, place, summary, fix)
        .at(path)
        .about(&place.top)
        // Every deletion is pending until its own handle closes.
        .debounce(Debounce::Transient)
        .traced(refusal.map(|(op, _, failure)| failure.as_call(op, case.now())))
        .evidence([
            "its name stays until the last handle closes, and programs report that as \"access \
         denied\""
                .to_owned(),
        ])
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn deleted() -> Scenario {
        let node = Scenario::windows_at(Gate::Volumes, 20).process(Pid(812), "tail.exe");
        node.has_handle(Pid(812), Sharing::AllowsDelete)
            .with(|it| it.inspection.windows.files[0].is_delete_pending = true)
    }

    #[test]
    fn a_deleted_file_is_still_open() {
        assert_snapshot!(
            deleted()
                .why()
                .is_stuck(Cause::DeletePending)
                .blames(CulpritKind::Process, "tail.exe")
        );
    }

    #[test]
    fn it_goes_with_its_last_handle() {
        deleted()
            .with(|it| it.inspection.windows.files[0].closed = Some(ago(1)))
            .why()
            .is_waiting(Cause::Unknown);
    }
}
