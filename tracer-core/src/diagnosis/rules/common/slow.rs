//! A large tree is being removed, and teardown is making progress.

use std::time::Duration;

use crate::diagnosis::Mode;
use crate::diagnosis::case::Case;
use crate::model::{Basis, Cause, Command, Debounce, Effect, Finding, NextStep, Phase, text};

/// This many removals are worth a finding however fast they go.
pub const MANY_FILES: u32 = 20_000;
/// Fewer are once they have taken this long.
const LONG: Duration = Duration::from_secs(1);
const MIN_FILES: u32 = 50;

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
    let is_long = run.count >= MANY_FILES || run.span.duration() >= LONG || case.mode == Mode::Once;
    let is_over = !case
        .volumes()
        .iter()
        .any(|volume| volume.path == run.place.top);
    if !case.life.is_ending() || run.count < MIN_FILES || !is_long || is_over {
        return Vec::new();
    }
    let rate = (f64::from(run.count) / run.span.duration().as_secs_f64().max(1e-3)) as u64;
    let summary = format!(
        "{} is being removed, at {rate} files a second",
        run.place.area
    );
    let count = match case.is_windows() {
        true => Command::powershell("Get-ChildItem -Recurse -Force -LiteralPath")
            .path(&run.place.top)
            .words("| Measure-Object"),
        false => case.on_node(Command::new("du -sx --inodes").arg(&run.place.top)),
    };
    let fix = NextStep::new("wait; to see how many files are left", count);
    let mut finding = Finding::new(Cause::Slow, Phase::Volumes, summary, fix)
        .at(&run.place.top)
        .about("removal")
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
