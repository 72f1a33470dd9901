//! A debugger keeps one of the pod's processes from exiting. A traced process can be held at its
//! exit, and [only its tracer] hears of its death until that has waited for it.
//!
//! [only its tracer]: https://github.com/torvalds/linux/blob/225778d68d98e7cfe2579f8d8b2d7b76f8541b8b/kernel/exit.c

use super::release::wake_or_end;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::REACTION_TIME;
use crate::model::{Cause, Debounce, Finding, Gate};
use crate::node::observation::Process;

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let gate = case
        .gate
        .filter(|gate| *gate <= Gate::Sandbox && case.has_waited(REACTION_TIME));
    let traced =
        candidates(case).find_map(|process| Some((process, case.process(process.tracer?)?)));
    let Some((gate, (process, tracer))) = gate.zip(traced) else {
        return Vec::new();
    };
    let summary = format!("{} cannot exit: {} traces it", process.actor, tracer.actor);
    let state = if process.is_alive() {
        "in a tracing stop"
    } else {
        "a zombie"
    };
    let finding = Finding::new(
        Cause::Unkillable,
        gate,
        summary,
        wake_or_end(case, tracer, "detach"),
    )
    .about("tracer")
    .blames(case.process_culprit(tracer))
    .debounce(Debounce::Transient)
    .evidence([format!(
        "it is {state}, and its TracerPid is {}",
        tracer.actor.pid
    )]);
    vec![finding]
}

/// The pod's processes, with the zombies that have left its cgroup.
fn candidates<'a>(case: &Case<'a>) -> impl Iterator<Item = &'a Process> {
    let firsts = case.containers.iter().filter_map(|listed| listed.pid);
    let unreaped = case
        .members()
        .filter_map(|it| case.node.inspection.unreaped.get(&it.actor.pid));
    let zombies = firsts.chain(unreaped.flatten().copied());
    case.members()
        .chain(zombies.filter_map(|pid| case.process(pid)))
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn traced(waited: u64, state: RunState) -> Scenario {
        let node = Scenario::at(Gate::Containers, waited).process(Pid(800), "gdb");
        node.change_process(WORKER, |it| (it.state, it.tracer) = (state, Some(Pid(800))))
    }

    #[test]
    fn a_debugger_holds_a_container_at_its_exit() {
        let why = traced(60, RunState::Stopped).why();
        assert_snapshot!(
            why.is_stuck(Cause::Unkillable)
                .blames(CulpritKind::Process, "gdb")
        );
    }

    #[test]
    fn the_runtime_does_not_hear_of_an_exit_before_the_debugger_does() {
        let node = traced(200, RunState::Zombie).with(|it| it.listed()[1].pid = Some(WORKER));
        node.why()
            .is_stuck(Cause::Unkillable)
            .blames(CulpritKind::Process, "gdb");
    }

    #[test]
    fn sigkill_usually_ends_a_traced_process() {
        traced(10, RunState::Stopped)
            .why()
            .is_waiting(Cause::GracePeriod);
    }
}
