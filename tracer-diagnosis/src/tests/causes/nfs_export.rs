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
