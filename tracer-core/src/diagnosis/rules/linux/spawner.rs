//! The parent of holders that come and go.

use crate::diagnosis::case::Case;
use crate::diagnosis::history::PastHolder;
use crate::diagnosis::thresholds::REACTION_TIME;
use crate::model::{Holder, NodePath, Pid};
use crate::node::observation::Process;

/// The process that keeps replacing a path's holders: all of them are young, and an earlier scan
/// found one that had the same ancestor and has gone.
pub fn spawner<'a>(case: &Case<'a>, point: &NodePath, holders: &[Holder]) -> Option<&'a Process> {
    if !holders
        .iter()
        .all(|holder| holder.pid.is_some_and(|pid| is_young(case, pid)))
    {
        return None;
    }
    let has_gone = |past: &&PastHolder| {
        holders.iter().all(|holder| holder.pid != Some(past.pid))
            && case
                .process(past.pid)
                .is_none_or(|process| !process.is_alive())
    };
    let earlier = case
        .pod
        .past_holders
        .iter()
        .filter(|past| past.point == *point);
    let gone: Vec<&PastHolder> = earlier.filter(has_gone).collect();
    let pairs = holders
        .iter()
        .flat_map(|holder| gone.iter().map(move |past| (holder, *past)));
    let mut ancestors = pairs.filter_map(|(holder, past)| common_ancestor(case, holder, past));
    let parent = ancestors.find_map(|pid| case.process(pid))?;
    (!case.is_system_process(parent.actor.pid)).then_some(parent)
}

fn is_young(case: &Case, pid: Pid) -> bool {
    case.process(pid)
        .is_none_or(|process| case.now().since(process.started) < REACTION_TIME)
}

fn common_ancestor(case: &Case, holder: &Holder, past: &PastHolder) -> Option<Pid> {
    let ancestors = case.ancestors(holder.pid?);
    match (ancestors.first(), past.ancestors.first()) {
        (Some(_), Some(_)) => ancestors
            .into_iter()
            .find(|pid| past.ancestors.contains(pid)),
        // One of them exited before its parent could be read, so the program has to be the same.
        (own, other) => own
            .or(other)
            .copied()
            .filter(|pid| holder.comm == past.comm && !is_young(case, *pid)),
    }
}

#[cfg(test)]
mod tests {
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
        assert_snapshot!(
            after_an_earlier_child(now.clone()).blames(CulpritKind::Process, "scanner")
        );
        let has_exited = now.with(|it| _ = it.survey.processes.remove(&Pid(902)));
        after_an_earlier_child(has_exited).blames(CulpritKind::Process, "scanner");
    }

    #[test]
    fn two_holders_with_different_parents_do_not() {
        after_an_earlier_child(with_child(Pid(810), Pid(902), 0))
            .blames(CulpritKind::Process, "sha256sum");
    }
}
