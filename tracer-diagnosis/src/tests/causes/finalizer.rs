use crate::tests::*;

fn kept(gate: Gate, waited: u64) -> Scenario {
    Scenario::at(gate, waited)
        .with(|it| it.object().finalizers.push(Name::new("example.com/backup")))
}

#[test]
fn a_finalizer_keeps_the_object() {
    let why = kept(Gate::Finalizers, 60).why();
    assert_snapshot!(
        why.is_stuck(Cause::Finalizer)
            .blames(CulpritKind::Finalizer, "example.com/backup")
    );
}

#[test]
fn its_controller_gets_a_moment() {
    let node = kept(Gate::Finalizers, 1);
    let mut engine = node.start(crate::Mode::Once, ago(1));
    node.scan(&mut engine, ago(0));
    Answer::checked(engine.verdicts()).is_waiting(Cause::Finalizer);
}

#[test]
fn one_that_lies_ahead_is_not_blamed() {
    kept(Gate::Volumes, 5).why().is_waiting(Cause::Unknown);
}
