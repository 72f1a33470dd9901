//! The kernel logger's FileIo events, which WPR and xperf record in place of Kernel-File's.
//!
//! They have Kernel-File's layouts under other numbers, and most name a thread but no process
//! ([source]).
//!
//! [source]: https://github.com/microsoft/perfview/blob/f3ec1b38/src/TraceEvent/Parsers/KernelTraceEventParser.cs

use std::collections::HashMap;

use tracer_core::model::{Moment, Pid};

use crate::cursor::Cursor;
use crate::event::{Body, Event, Malformed, PointerSize, Provider, RawEvent};

pub const FILE_GROUP: u8 = 4;
pub const THREAD_GROUP: u8 = 5;
/// A thread's start, and the lists at the start and the end of a session.
pub const THREAD_OPCODES: [u8; 3] = [1, 3, 4];
/// Windows 7's. It is laid out as Kernel-File's version 0, and the next as its version 1.
const FIRST_VERSION: u8 = 2;
/// Each opcode with its id in Kernel-File, and how many pointers precede its thread from version 3.
const OPCODES: [(u8, u16, usize); 8] = [
    (64, 12, 2),
    (65, 13, 3),
    (66, 14, 3),
    (70, 18, 4),
    (71, 19, 4),
    (76, 24, 0),
    (79, 26, 4),
    (80, 27, 4),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(u32);

/// `None` for an event that podhold has no use for.
pub fn decode(
    opcode: u8,
    version: u8,
    pointer_size: PointerSize,
    payload: &[u8],
) -> Result<Option<(Body, ThreadId)>, Malformed> {
    let known = OPCODES.iter().find(|(known, ..)| *known == opcode);
    let Some((&(_, id, pointers), version)) = known.zip(version.checked_sub(FIRST_VERSION)) else {
        return Ok(None);
    };
    let raw = RawEvent {
        provider: Provider::KernelFile,
        id,
        version,
        pointer_size,
        payload,
    };
    let pointers = if version == 0 { 1 } else { pointers };
    let thread = Cursor::at(payload, pointers * pointer_size as usize).u32();
    Ok(raw.decode()?.zip(thread.map(ThreadId)))
}

/// The events of one file or several, until all their threads are known.
#[derive(Debug, Default)]
pub struct ClassicEvents {
    events: Vec<(Event, Option<ThreadId>)>,
    /// Each process that a thread id has been in, and when that was logged.
    threads: HashMap<ThreadId, Vec<(Moment, Pid)>>,
}

impl ClassicEvents {
    /// Without a `thread`, the event has its process.
    pub fn add(&mut self, event: Event, thread: Option<ThreadId>) {
        self.events.push((event, thread));
    }

    pub fn add_thread(&mut self, at: Moment, payload: &[u8]) {
        let mut fields = Cursor::new(payload);
        if let Some((pid, thread)) = fields.u32().zip(fields.u32()) {
            let owners = self.threads.entry(ThreadId(thread)).or_default();
            owners.push((at, Pid(pid)));
        }
    }

    pub fn append(&mut self, other: Self, retime: impl Fn(Moment) -> Moment) {
        for (mut event, thread) in other.events {
            event.at = retime(event.at);
            self.add(event, thread);
        }
        for (thread, owners) in other.threads {
            let owners = owners.into_iter().map(|(at, pid)| (retime(at), pid));
            self.threads.entry(thread).or_default().extend(owners);
        }
    }

    pub fn into_events(mut self) -> Vec<Event> {
        self.threads.values_mut().for_each(|owners| owners.sort());
        let resolve = |(event, thread): (Event, Option<ThreadId>)| {
            let Some(owners) = thread.and_then(|thread| self.threads.get(&thread)) else {
                return event;
            };
            // A thread that is older than the session may be listed only at its end.
            let earlier = owners.partition_point(|(at, _)| *at <= event.at);
            let (_, pid) = owners[earlier.saturating_sub(1)];
            Event { pid, ..event }
        };
        self.events.into_iter().map(resolve).collect()
    }
}
