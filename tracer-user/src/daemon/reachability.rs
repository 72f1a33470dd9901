//! Says when a source cannot be reached, since a daemon without it looks healthy otherwise.

use std::collections::BTreeMap;

use tracer_diagnosis::{Engine, OptionalSource};
use tracing::{info, warn};

use crate::export::metrics::Metrics;

#[derive(Default)]
pub struct Reachability(BTreeMap<OptionalSource, bool>);

impl Reachability {
    /// For the end of a scan.
    pub fn update(&mut self, engine: &Engine, metrics: &Metrics) {
        for source in OptionalSource::ALL {
            let gap = engine.gap_of(source);
            metrics.observe_source(source, gap.is_none());
            match (self.0.insert(source, gap.is_none()), gap) {
                (None | Some(true), Some(gap)) => warn!(%source, "not checked: {gap}"),
                (Some(false), None) => info!(%source, "it can be reached again"),
                _ => {}
            }
        }
    }
}
