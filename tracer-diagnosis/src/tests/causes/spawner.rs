use crate::tests::*;

fn with_child(parent: Pid, pid: Pid, age: u64) -> Scenario {
    let node = Scenario::at(Gate::Volumes, 20)
        .process(Pid(800), "scanner")
        .process(Pid(810), "cron");
    let node = node.process(pid, "sha256sum").holds(pid, &empty_dir());
    node.change_process(pid, |it| (it.parent, it.started) = (parent, ago(age)))
}

fn after_an_earlier_child(now: Scenario) -> Answer {
    let mut engine = with_child(Pid(800), Pid(901), 1).start(crate::Mode::Once, ago(1));
    now.scan(&mut engine, ago(0));
    Answer::checked(engine.verdicts()).is_stuck(Cause::Held)
}

#[test]
fn holders_that_come_and_go_lead_to_their_parent() {
    let now = with_child(Pid(800), Pid(902), 0);
    assert_snapshot!(after_an_earlier_child(now.clone()).blames(CulpritKind::Process, "scanner"));
    let has_exited = now.with(|it| _ = it.survey.processes.remove(&Pid(902)));
    after_an_earlier_child(has_exited).blames(CulpritKind::Process, "scanner");
}

#[test]
fn two_holders_with_different_parents_do_not() {
    after_an_earlier_child(with_child(Pid(810), Pid(902), 0))
        .blames(CulpritKind::Process, "sha256sum");
}
