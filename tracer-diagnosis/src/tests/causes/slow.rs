use crate::tests::*;

fn removing(files: i64) -> Scenario {
    let mut node = Scenario::at(Gate::Volumes, 20).unmount(&empty_dir());
    let call = node.call(Op::Unlink, &empty_dir().join("file"), None, ago(1));
    node.events.extend((0..files).map(|index| {
        let span =
            tracer_core::model::Span::at(tracer_core::model::Moment(ago(1).0 + index * 1_000_000));
        Observation::Call(Call {
            span,
            ..call.clone()
        })
    }));
    node
}

#[test]
fn a_large_tree_takes_its_time() {
    assert_snapshot!(
        removing(1000)
            .why()
            .is_waiting(Cause::Slow)
            .blames(CulpritKind::File, empty_dir())
    );
}

#[test]
fn a_few_files_are_not_worth_a_word() {
    removing(5).why().is_waiting(Cause::Unknown);
}
