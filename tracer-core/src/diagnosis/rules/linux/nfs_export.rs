//! The kernel's NFS server exports a directory in one of the pod's mounts, and so holds it.

use super::obstacle;
use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Culprit, CulpritKind, Finding, NextStep, Op};
use crate::node::state::PodMount;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let findings = case
        .node
        .inspection
        .nfs_exports
        .iter()
        .filter_map(|export| {
            let mut mounts = case
                .own_mounts()
                .filter(|own| case.can_be_busy(&own.place.area));
            let PodMount { mount, place, .. } =
                mounts.find(|own| export.path.is_within(&own.mount.point))?;
            let target = [export.client.as_ref(), b":", export.path.as_bytes()].concat();
            let next = NextStep::reversible(
                "stop exporting it",
                case.on_node(Command::new("exportfs -u").arg(target)),
            );
            let harmed = case.bystanders().of_export(&export.path);
            let next = case.unless(harmed, "stop exporting it", next);
            let summary = format!(
                "{} cannot be unmounted: the node exports it over NFS",
                case.label(&place.area)
            );
            let failure = case.pod.calls.failure(Op::Umount, &mount.point);
            let finding = obstacle(case, Cause::Held, place, summary, next)
                .at(&mount.point)
                .about(format!("export {}:{}", export.client, export.path))
                .blames(Culprit::at(CulpritKind::File, &export.path))
                .traced(failure.map(|failure| failure.as_call(Op::Umount, case.now())))
                .evidence([format!(
                    "the kernel's NFS server exports {} to {}",
                    export.path, export.client
                )]);
            Some(finding)
        });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn exporting(path: NodePath) -> Scenario {
        let export = NfsExport {
            path,
            client: Name::new("*"),
        };
        Scenario::at(Gate::Volumes, 20).with(|it| it.inspection.nfs_exports.push(export))
    }

    #[test]
    fn the_node_exports_a_volume() {
        assert_snapshot!(
            exporting(empty_dir())
                .why()
                .is_stuck(Cause::Held)
                .blames(CulpritKind::File, empty_dir())
        );
    }

    #[test]
    fn another_export_holds_nothing() {
        exporting(NodePath::new("/srv"))
            .why()
            .is_waiting(Cause::Unknown);
    }
}
