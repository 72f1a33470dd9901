//! Keeps an engine's inputs, and writes them as a snapshot.

use std::io;

use jiff::Timestamp;
use tracer_core::model::Clock;

use super::{Document, Input, Snapshot, SnapshotError, redaction};
use crate::engine::{Engine, Settings};

/// Beyond this, a long `--wait` gives up its oldest scans. The rest is room for traced calls.
const BUDGET: usize = Snapshot::MAX_BYTES / 2;

pub struct Journal {
    settings: Settings,
    clock: Clock,
    /// Each with the size of its JSON.
    inputs: Vec<(Input, usize)>,
    size: usize,
}

impl Journal {
    fn push(&mut self, input: Input) {
        // It can no longer be saved, so it need not grow.
        if self.size > Snapshot::MAX_BYTES {
            return;
        }
        let size = serde_json::to_vec(&input).map_or(0, |json| json.len());
        let is_scan = matches!(input, Input::Survey(_) | Input::Inspection(..));
        self.inputs.push((input, size));
        self.size += size;
        while is_scan && self.size > BUDGET && self.drop_oldest_scan().is_some() {}
    }

    /// What is left is a run that scanned less often. The first scan stays, since it names the
    /// pods, and so do the last two, which confirm a finding.
    fn drop_oldest_scan(&mut self) -> Option<()> {
        let positions = self.inputs.iter().enumerate();
        let ends = positions.filter(|(_, (input, _))| matches!(input, Input::Inspection(..)));
        let [first, second, _, _] = ends.map(|(at, _)| at).take(4).collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_scan = |(input, _): &mut (Input, usize)| {
            matches!(input, Input::Survey(_) | Input::Inspection(..))
        };
        let dropped = self.inputs.extract_if(first + 1..=second, is_scan);
        self.size -= dropped.map(|(_, size)| size).sum::<usize>();
        Some(())
    }
}

impl Engine {
    /// An engine that keeps its inputs for [`snapshot`](Self::snapshot).
    pub fn with_journal(settings: Settings, clock: Clock) -> Self {
        let mut engine = Self::new(settings.clone(), clock);
        engine.journal = Some(Box::new(Journal {
            settings,
            clock,
            inputs: Vec::new(),
            size: 0,
        }));
        engine
    }

    /// The time of its latest input. In a replay, that is the snapshot's.
    pub fn now(&self) -> Timestamp {
        self.clock.wall
    }

    /// Every method that takes an input calls this first.
    pub(in crate::engine) fn journal(&mut self, input: impl FnOnce() -> Input) {
        if let Some(journal) = &mut self.journal {
            journal.push(input());
        }
    }

    /// Ends the journal, and gives the JSON that [`Snapshot::read`] takes.
    pub fn snapshot(&mut self) -> Result<Vec<u8>, SnapshotError> {
        let no_journal = || SnapshotError::Unreadable(io::Error::other("no journal was kept"));
        let journal = self.journal.take().ok_or_else(no_journal)?;
        let mut inputs: Vec<_> = journal.inputs.into_iter().map(|(input, _)| input).collect();
        redaction::redact(&mut inputs, |id| {
            self.node.registry.container_owner(id).is_some()
        });
        let document = Document::new(journal.settings, journal.clock, inputs);
        let json = serde_json::to_vec(&document);
        let json = json.map_err(|error| SnapshotError::Damaged(error.to_string()))?;
        if json.len().max(journal.size) > Snapshot::MAX_BYTES {
            return Err(SnapshotError::TooLarge);
        }
        Ok(json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Mode;
    use tracer_core::model::{Moment, Name, NodePath};
    use tracer_core::node::layout::Roots;
    use tracer_core::node::observation::Inspection;

    #[test]
    fn a_long_wait_gives_up_its_oldest_scans_but_the_first() {
        let settings = Settings {
            roots: Roots {
                kubelet: NodePath::new("/k"),
                pod_logs: NodePath::new("/l"),
            },
            node_name: Name::new("node"),
            mode: Mode::Once,
            records_calls: false,
        };
        let mut engine = Engine::with_journal(settings, Clock::default());
        for scan in 0..7 {
            let found = Box::<Inspection>::default();
            let journal = engine.journal.as_mut().unwrap();
            journal.push(Input::Survey(Box::default()));
            journal.push(Input::Tick(Clock::default()));
            journal.push(Input::Inspection(found, Moment(scan)));
            // As if each were a quarter of the budget.
            journal.inputs.last_mut().unwrap().1 += BUDGET / 4;
            journal.size += BUDGET / 4;
        }
        let inputs = engine.journal.unwrap().inputs;
        let scans = inputs.iter().filter_map(|(input, _)| match input {
            Input::Inspection(_, at) => Some(at.0),
            _ => None,
        });
        assert_eq!(scans.collect::<Vec<_>>(), [0, 4, 5, 6]);
        // Four scans of two inputs, and every tick.
        assert_eq!(inputs.len(), 4 * 2 + 7);
    }
}
