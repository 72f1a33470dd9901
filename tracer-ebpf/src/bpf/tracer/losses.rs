//! Counting the events that never reached podhold.

use aya::maps::{Array, MapData};
use strum::IntoEnumIterator;
use tracer_core::model::LossSite;
use tracer_core::node::observation::Observation;

use crate::abi::Loss;
use crate::host::clock::clock;

pub struct Losses {
    counters: Array<MapData, u64>,
    reported: Vec<u64>,
}

fn site(loss: Loss) -> LossSite {
    match loss {
        Loss::RingFull => LossSite::RingBuffer,
        Loss::TableFull => LossSite::CallTable,
        Loss::PathTooDeep => LossSite::PathDepth,
    }
}

impl Losses {
    pub fn new(counters: Array<MapData, u64>) -> Self {
        Self {
            counters,
            reported: vec![0; Loss::iter().len() + 1],
        }
    }

    /// Reports what has been lost since the last time.
    pub fn report(&mut self, skipped_runs: u64, out: &mut Vec<Observation>) {
        let counted = Loss::iter().map(|loss| {
            (
                site(loss),
                self.counters.get(&(loss as u32), 0).unwrap_or(0),
            )
        });
        let totals: Vec<_> = counted
            .chain([(LossSite::ProbeSkipped, skipped_runs)])
            .collect();
        for ((site, total), reported) in totals.into_iter().zip(&mut self.reported) {
            if total > *reported {
                out.push(Observation::Lost {
                    at: clock().moment,
                    count: total - *reported,
                    site,
                });
                *reported = total;
            }
        }
    }
}
