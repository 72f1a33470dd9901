//! Counting the events that never reached podhold.

use aya::maps::{Array, MapData};
use strum::IntoEnumIterator;
use tracer_core::observation::{LossSite, Observation};

use crate::abi::Loss;
use crate::clock;
use crate::procfs::{self, Task};

pub struct Losses {
    counters: Array<MapData, u64>,
    /// The descriptors of the attached programs.
    programs: Vec<i32>,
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
    pub fn new(counters: Array<MapData, u64>, programs: Vec<i32>) -> Self {
        Self {
            counters,
            programs,
            reported: vec![0; Loss::iter().len() + 1],
        }
    }

    /// The kernel never runs a program twice at once on a CPU, and counts the runs that it skips.
    fn skipped(&self) -> u64 {
        let misses = |fd| {
            procfs::field::<u64>(
                &Task::own().read(&format!("fdinfo/{fd}")).ok()?,
                "recursion_misses",
            )
        };
        self.programs.iter().filter_map(misses).sum()
    }

    /// Reports what has been lost since the last time.
    pub fn report(&mut self, out: &mut Vec<Observation>) {
        let counted = Loss::iter().map(|loss| {
            (
                site(loss),
                self.counters.get(&(loss as u32), 0).unwrap_or(0),
            )
        });
        let totals: Vec<_> = counted
            .chain([(LossSite::ProbeSkipped, self.skipped())])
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
