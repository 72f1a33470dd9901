//! Samples, and the sheet on which they are held against their targets.

use std::fmt::Display;
use std::time::Instant;

use anyhow::Result;

#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0
            .insert(self.0.partition_point(|other| *other < value), value);
    }

    /// By nearest rank.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = (share * self.0.len() as f64).ceil() as usize;
        self.0.get(rank.max(1) - 1).copied().unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median, with the least and the greatest.
    pub fn show(&self, decimals: usize, unit: &str) -> String {
        let [low, median, high] = [0.0, 0.5, 1.0].map(|share| self.quantile(share));
        format!("{median:.decimals$}{unit} ({low:.decimals$} to {high:.decimals$})")
    }
}

/// How many milliseconds `work` takes.
pub fn milliseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64() * 1e3)
}

#[derive(Default)]
pub struct Sheet {
    heading: String,
    pub missed: Vec<String>,
}

impl Sheet {
    pub fn heading(&mut self, text: impl Display) {
        self.heading = text.to_string();
        println!("\n{text}");
    }

    pub fn figure(&self, name: &str, value: impl Display) {
        println!("  {name:28} {value}");
    }

    pub fn target(&mut self, target: &str, is_met: bool) {
        println!("  {}: {target}", if is_met { "met" } else { "MISSED" });
        if !is_met {
            self.missed.push(format!("{}: {target}", self.heading));
        }
    }
}
