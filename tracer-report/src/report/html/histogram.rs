//! The distribution of one measure, in one run or two.

use std::time::Duration;

use maud::{Markup, html};
use tracer_core::model::text::latency;

use crate::stats::Distribution;

pub const CAPTION: &str =
    "Each chart has its own logarithmic axis. The solid line is p50 and the dashed one p90.";
const BINS: usize = 36;
const WIDTH: f64 = 324.0;
const TOP: f64 = 4.0;
const FLOOR: f64 = 88.0;
/// How far apart the middles of two labels must be, and from an edge half of it.
const LABEL_WIDTH: f64 = 44.0;
/// A logarithmic axis has no zero.
const SHORTEST: Duration = Duration::from_micros(1);

#[derive(Clone, Copy)]
pub enum Series {
    Only,
    Base,
    New,
}

impl Series {
    fn class(self) -> &'static str {
        match self {
            Self::Only | Self::New => "new",
            Self::Base => "base",
        }
    }
}

/// Its ends, as powers of ten of a second.
struct Axis {
    low: f64,
    high: f64,
}

fn log(time: Duration) -> f64 {
    time.max(SHORTEST).as_secs_f64().log10()
}

impl Axis {
    fn around(shortest: Duration, longest: Duration) -> Self {
        let (low, high) = (log(shortest), log(longest));
        let margin = ((0.5 - (high - low)) / 2.0).max((high - low) * 0.04);
        Self {
            low: low - margin,
            high: high + margin,
        }
    }

    fn x(&self, time: Duration) -> f64 {
        (log(time) - self.low) / (self.high - self.low) * WIDTH
    }

    /// Round times that have room for a label, the rounder ones first served.
    fn ticks(&self) -> Vec<Duration> {
        let mut ticks: Vec<Duration> = Vec::new();
        for digits in [10, 50, 20, 30, 70, 15] {
            for power in 2..18 {
                let time = Duration::from_nanos(digits * 10u64.pow(power));
                let x = self.x(time);
                let is_inside = (LABEL_WIDTH / 2.0..WIDTH - LABEL_WIDTH / 2.0).contains(&x);
                let is_clear = |other: &Duration| (self.x(*other) - x).abs() >= LABEL_WIDTH;
                if is_inside && ticks.iter().all(is_clear) {
                    ticks.push(time);
                }
            }
        }
        ticks
    }

    fn bins(&self, samples: &Distribution) -> [u64; BINS] {
        let mut bins = [0; BINS];
        for (time, count) in samples.values() {
            bins[((self.x(time) / WIDTH * BINS as f64) as usize).min(BINS - 1)] += count;
        }
        bins
    }
}

fn tick_label(time: Duration) -> String {
    match time.as_micros() {
        0..1000 | 120_000_000.. => latency(time),
        micros @ 1000..1_000_000 => format!("{}ms", micros as f64 / 1e3),
        micros => format!("{}s", micros as f64 / 1e6),
    }
}

/// Heights are shares of each run's samples, so that runs of any length compare.
pub fn figure(label: &str, series: &[(Series, &Distribution)]) -> Markup {
    let all = || series.iter().map(|(_, samples)| *samples);
    let shortest = all().filter_map(|samples| Some(samples.values().next()?.0));
    let longest = all().filter_map(Distribution::max).max();
    let Some((shortest, longest)) = shortest.min().zip(longest) else {
        return html! {};
    };
    let axis = Axis::around(shortest, longest);
    let share = |count: u64, samples: &Distribution| count as f64 / samples.count().max(1) as f64;
    let peaks = all().flat_map(|samples| axis.bins(samples).map(|count| share(count, samples)));
    let peak = peaks.fold(0.0, f64::max);
    let medians = all().filter_map(|samples| samples.percentile(50).map(latency));
    let medians = medians.collect::<Vec<_>>().join(" → ");
    let bin_width = WIDTH / BINS as f64;
    let at = |position: f64| format!("{position:.1}");
    html! {
        figure.histogram {
            figcaption { b { (label) } span.aside { "p50 " (medians) } }
            svg viewBox={ "0 0 " (WIDTH) " 108" } role="img" aria-label={ "Distribution of " (label) } {
                @for (series, samples) in series {
                    g class=(series.class()) {
                        @for (bin, count) in axis.bins(samples).into_iter().enumerate() {
                            @if count > 0 {
                                // One slow teardown among thousands must still show.
                                @let height = (share(count, samples) / peak * (FLOOR - TOP)).max(2.0);
                                rect x=(at(bin as f64 * bin_width)) y=(at(FLOOR - height))
                                    width=(at(bin_width - 1.0)) height=(at(height)) {
                                    title { (count) " of " (samples.count()) }
                                }
                            }
                        }
                        @for percent in [50, 90] {
                            @if let Some(time) = samples.percentile(percent) {
                                @let x = at(axis.x(time));
                                line.dashed[percent == 90] x1=(x) x2=(x) y1="0" y2=(FLOOR) {}
                            }
                        }
                    }
                }
                line.axis x1="0" x2=(WIDTH) y1=(FLOOR) y2=(FLOOR) {}
                @for tick in axis.ticks() {
                    @let x = at(axis.x(tick));
                    line.axis x1=(x) x2=(x) y1=(FLOOR) y2=(FLOOR + 4.0) {}
                    text x=(x) y=(FLOOR + 16.0) text-anchor="middle" { (tick_label(tick)) }
                }
            }
        }
    }
}
