//! A large tree is being removed, and teardown is making progress.

use crate::diagnosis::Mode;
use crate::diagnosis::case::Case;
use crate::diagnosis::thresholds::{LONG_REMOVAL, MANY_FILES, SOME_FILES};
use crate::model::{
    Basis, Cause, Culprit, CulpritKind, Debounce, Effect, Finding, Gate, NextStep, text,
};

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    let Some(run) = case
        .pod
        .calls
        .removals
        .as_ref()
        .filter(|run| run.goes_on(case.now()))
    else {
        return Vec::new();
    };
    // A cold scan traces for a moment only, in a removal that began before it.
    let is_long =
        run.count >= MANY_FILES || run.span.duration() >= LONG_REMOVAL || case.mode == Mode::Once;
    let is_over = !case
        .volumes()
        .iter()
        .any(|volume| volume.path == run.place.top);
    if !case.life.is_ending() || run.count < SOME_FILES || !is_long || is_over {
        return Vec::new();
    }
    let rate = (f64::from(run.count) / run.span.duration().as_secs_f64().max(1e-3)) as u64;
    let summary = format!(
        "{} is being removed, at {rate} files a second",
        run.place.area
    );
    let count = case.on_node((case.terms().count_files)(&run.place.top));
    let fix = NextStep::reads("wait; to see how many files are left", count);
    let mut finding = Finding::new(Cause::Slow, Gate::Volumes, summary, fix)
        .at(&run.place.top)
        .about("removal")
        .blames(Culprit::at(CulpritKind::File, &run.place.top))
        .effect(Effect::Delays)
        .basis(Basis::Observed)
        .debounce(Debounce::None)
        .evidence([format!(
            "{} removed {} in {}",
            run.caller,
            text::count(run.count, "file"),
            text::latency(run.span.duration())
        )]);
    finding.files_per_second = Some(rate);
    // One record for each doubling keeps any removal to a handful.
    finding.revision = run.count.ilog2().into();
    vec![finding]
}

#[cfg(test)]
mod tests {
    use crate::tests::*;

    fn removing(files: i64) -> Scenario {
        let mut node = Scenario::at(Gate::Volumes, 20).unmount(&empty_dir());
        let call = node.call(Op::Unlink, &empty_dir().join("file"), None, ago(1));
        node.events.extend((0..files).map(|index| {
            let span = crate::model::Span::at(crate::model::Moment(ago(1).0 + index * 1_000_000));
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
}
