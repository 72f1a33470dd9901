//! One trace from several files, as WPR and PerfView write them before a merge.

use std::io::Read;

use tracer_core::model::Clock;

use super::classic::ClassicEvents;
use super::{Capture, ReadError};
use crate::event::{Body, Event, FileEvent};

/// The files of a trace that have been read so far.
#[derive(Debug, Default)]
pub struct TraceFiles {
    parts: Vec<(Capture, ClassicEvents)>,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("there is no .etl file in it")]
    NoFile,
    #[error("the files are of different machines: Windows builds {0} and {1}")]
    Builds(u32, u32),
}

impl TraceFiles {
    pub fn read(&mut self, input: impl Read) -> Result<(), ReadError> {
        let held = self.parts.iter().map(|(part, _)| part.event_bytes).max();
        let part = Capture::read_part(input, held.unwrap_or_default())?;
        self.parts.push(part);
        Ok(())
    }

    pub fn join(mut self) -> Result<Capture, JoinError> {
        self.parts.sort_by_key(|(part, _)| part.header.started);
        let mut parts = self.parts.into_iter();
        let (mut whole, mut classic) = parts.next().ok_or(JoinError::NoFile)?;
        let clock = Clock {
            wall: whole.header.started,
            ..Clock::default()
        };
        for (part, more) in parts {
            if part.header.build != whole.header.build {
                return Err(JoinError::Builds(whole.header.build, part.header.build));
            }
            let delay = clock.moment_of(part.header.started).since(clock.moment);
            classic.append(more, |at| at + delay);
            let retime = |event: Event| Event {
                at: event.at + delay,
                ..event
            };
            whole.events.extend(part.events.into_iter().map(retime));
            whole.record_count += part.record_count;
            whole.malformed_count += part.malformed_count;
            whole.volumes.extend(part.volumes);
            whole.flaws.extend(part.flaws);
            let header = &mut whole.header;
            header.ended = header.ended.max(part.header.ended);
            header.lost_events = header.lost_events.saturating_add(part.header.lost_events);
            header.lost_buffers = header.lost_buffers.saturating_add(part.header.lost_buffers);
        }
        let mut whole = settle(whole, classic);
        // A merged file beside its parts has each event again.
        whole.events.dedup();
        Ok(whole)
    }
}

/// Both providers log the same requests, so only the one that tells more is kept.
pub(super) fn settle(mut capture: Capture, classic: ClassicEvents) -> Capture {
    let classic = classic.into_events();
    let is_file = |event: &Event| matches!(event.body, Body::File(_));
    let worth = |events: &[Event]| {
        let is_result = |event: &Event| matches!(event.body, Body::File(FileEvent::Ended { .. }));
        (events.iter().any(is_result), events.iter().any(is_file))
    };
    if worth(&classic) > worth(&capture.events) {
        capture.events.retain(|event| !is_file(event));
        capture.events.extend(classic);
    }
    // Each processor fills buffers of its own.
    capture.events.sort_by_key(|event| event.at);
    capture
}
