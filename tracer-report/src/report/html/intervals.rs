//! Each change with its interval, beside zero and the threshold.

use maud::{Markup, html};

use super::class;
use crate::report::tables::{self, Tone};
use crate::report::wording;
use crate::stats::Comparison;

/// Twice as slow is as far from zero as twice as fast.
fn log(percent: f64) -> f64 {
    (1.0 + percent / 100.0).max(1e-3).ln()
}

pub fn figure(comparison: &Comparison) -> Markup {
    let counted = comparison.measures.iter().filter(|row| row.counted);
    let shifts = counted.flat_map(|row| row.quantiles.iter().map(move |shift| (row, shift)));
    let shifts: Vec<_> = shifts.collect();
    let threshold = comparison.criteria.threshold;
    let ends = shifts.iter();
    let ends = ends.flat_map(|(_, shift)| [shift.change.low, shift.change.high]);
    let ends = ends.chain([-5.0, 5.0, threshold]).map(log);
    let (low, high) = ends.fold((0.0_f64, 0.0_f64), |(low, high), end| {
        (low.min(end), high.max(end))
    });
    let x = |percent: f64| 2.0 + (log(percent) - low) / (high - low) * 96.0;
    let left = |percent: f64| format!("left:{:.2}%", x(percent));
    html! {
        @if !shifts.is_empty() {
            figure.intervals {
                @for (row, shift) in shifts {
                    @let change = &shift.change;
                    div class={ "lane " (class(Tone::of(&row.measure, shift.movement))) } {
                        span { (tables::label(&row.measure)) ", " (shift.quantile) }
                        .track title=(wording::interval(change)) {
                            .zero style=(left(0.0)) {}
                            .threshold style=(left(threshold)) {}
                            .reach style={ (left(change.low)) (format!(";width:{:.2}%", x(change.high) - x(change.low))) } {}
                            .estimate style=(left(change.percent)) {}
                        }
                        span.figure { (wording::percent(change.percent)) }
                    }
                }
                figcaption.aside {
                    "Slower is to the right. The solid line is no change, and the dashed one "
                    "the threshold of " (threshold) "%."
                }
            }
        }
    }
}
