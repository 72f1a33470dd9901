//! Reading an .etl capture: buffers back to back, each a header and a run of records.

mod classic;
mod header;
mod record;
mod trace;
mod xpress;

use std::io::{self, Read};

use tracer_core::model::Pid;

use self::classic::{ClassicEvents, FILE_GROUP, THREAD_GROUP, THREAD_OPCODES};
pub use self::header::Header;
use self::record::Record;
pub use self::trace::{JoinError, TraceFiles};
use crate::cursor::Cursor;
use crate::event::{Body, Event, Malformed, ProcessEvent};

const BUFFER_HEADER_LEN: usize = 72;
/// ETW's own limit.
const MAX_BUFFER_LEN: usize = 16 << 20;
const IS_COMPRESSED: u16 = 0x40;
/// Real captures inflate less than tenfold.
const MAX_INFLATION: u64 = 256;
/// The events are sorted in memory. This is about ten million of them.
const MAX_EVENT_BYTES: usize = 1 << 30;

const PROCESS_GROUP: u8 = 3;
const PROCESS_LISTS: [u8; 2] = [3, 4];
/// What WPR, xperf and PerfView add to a capture when they merge it.
const SYSTEM_CONFIG: u128 = 0x9b79ee91_b5fd_41c0_a243_4248e266e9d0;
const VOLUME_MAPPING: u8 = 35;
const MAX_VOLUMES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not an ETW capture (.etl), or it ends before the capture's header does")]
    NotACapture,
}

/// Why a capture gave less than was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the capture is truncated: it ends within a buffer, at byte {0}")]
    CutInBuffer(u64),
    #[error("the capture is truncated: it has {found} of its {expected} buffers")]
    BuffersMissing { found: u64, expected: u32 },
    #[error("the capture is damaged at byte {0}, and nothing after that could be read")]
    Unreadable(u64),
    #[error("the capture is damaged: in {0} of its buffers some records could not be read")]
    DamagedBuffers(u64),
    #[error(
        "the capture is too large: from byte {0} on its events do not fit in 1 GiB, and were left out"
    )]
    TooLarge(u64),
}

#[derive(Clone, Debug)]
pub struct Capture {
    pub header: Header,
    /// Those that podhold has a use for, in the order of their times.
    pub events: Vec<Event>,
    /// Of every provider.
    pub record_count: u64,
    /// How many of podhold's events could not be decoded.
    pub malformed_count: u64,
    /// NT prefixes with their DOS form, if the capture says.
    pub volumes: Vec<(Box<str>, Box<str>)>,
    pub flaws: Vec<Flaw>,
    event_bytes: usize,
}

impl Capture {
    pub fn read(input: impl Read) -> Result<Self, ReadError> {
        let (capture, classic) = Self::read_part(input, 0)?;
        Ok(trace::settle(capture, classic))
    }

    /// `event_bytes` are what the trace's other files take already.
    fn read_part(input: impl Read, event_bytes: usize) -> Result<(Self, ClassicEvents), ReadError> {
        let mut classic = ClassicEvents::default();
        let mut buffers = Buffers::new(input);
        let mut next = buffers.next()?;
        let first = record::next(&mut &buffers.records[..]).ok().flatten();
        let header = first.as_ref().and_then(Header::parse);
        let mut capture = Self {
            header: header.ok_or(ReadError::NotACapture)?,
            events: Vec::new(),
            record_count: 0,
            malformed_count: 0,
            volumes: Vec::new(),
            flaws: Vec::new(),
            event_bytes,
        };
        let (mut found, mut damaged) = (0, 0);
        let ending = loop {
            let is_intact = capture.add_records(&buffers.records, &mut classic).is_ok();
            match next {
                Next::Whole | Next::Short => {
                    found += 1;
                    damaged += u64::from(!is_intact || next == Next::Short);
                }
                Next::Cut => break Some(Flaw::CutInBuffer(buffers.offset)),
                Next::Nonsense(offset) => break Some(Flaw::Unreadable(offset)),
                Next::End => {
                    let expected = capture.header.buffer_count;
                    let expected = expected.filter(|expected| found < u64::from(*expected));
                    break expected.map(|expected| Flaw::BuffersMissing { found, expected });
                }
            }
            if capture.event_bytes > MAX_EVENT_BYTES {
                break Some(Flaw::TooLarge(buffers.offset));
            }
            next = buffers.next()?;
        };
        capture
            .flaws
            .extend((damaged > 0).then_some(Flaw::DamagedBuffers(damaged)));
        capture.flaws.extend(ending);
        Ok((capture, classic))
    }

    fn add_records(
        &mut self,
        mut records: &[u8],
        classic: &mut ClassicEvents,
    ) -> Result<(), Malformed> {
        while let Some(record) = record::next(&mut records)? {
            self.record_count += 1;
            match record {
                Record::Event { stamp, pid, raw } => match raw.decode() {
                    Ok(Some(body)) => self.add(stamp, pid, body, raw.payload),
                    Ok(None) => {}
                    Err(Malformed) => self.malformed_count += 1,
                },
                Record::System {
                    group: PROCESS_GROUP,
                    opcode,
                    version,
                    pointer_size,
                    stamp,
                    payload,
                    ..
                } if PROCESS_LISTS.contains(&opcode) => {
                    if let Some(listed) =
                        ProcessEvent::of_kernel_logger(version, pointer_size, payload)
                    {
                        self.add(stamp, Pid::SYSTEM, Body::Process(listed), payload);
                    }
                }
                Record::System {
                    group: FILE_GROUP,
                    opcode,
                    version,
                    pointer_size,
                    stamp,
                    pid,
                    payload,
                } => match classic::decode(opcode, version, pointer_size, payload) {
                    Ok(Some((body, thread))) => {
                        let event = self.event(stamp, pid.unwrap_or(Pid(0)), body, payload);
                        classic.add(event, pid.is_none().then_some(thread));
                    }
                    Ok(None) => {}
                    Err(Malformed) => self.malformed_count += 1,
                },
                Record::System {
                    group: THREAD_GROUP,
                    opcode,
                    stamp,
                    payload,
                    ..
                } if THREAD_OPCODES.contains(&opcode) => {
                    self.event_bytes += size_of::<Event>();
                    classic.add_thread(self.header.moment(stamp), payload);
                }
                Record::Classic {
                    guid: SYSTEM_CONFIG,
                    opcode: VOLUME_MAPPING,
                    payload,
                } if self.volumes.len() < MAX_VOLUMES => {
                    let mut fields = Cursor::new(payload);
                    self.volumes
                        .extend(fields.wide_text().zip(fields.wide_text()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, stamp: u64, pid: Pid, body: Body, payload: &[u8]) {
        let event = self.event(stamp, pid, body, payload);
        self.events.push(event);
    }

    /// Counts its memory.
    fn event(&mut self, stamp: u64, pid: Pid, body: Body, payload: &[u8]) -> Event {
        let text_len = match &body {
            Body::Process(_) => payload.len(),
            body => body.path().map_or(0, str::len),
        };
        self.event_bytes += size_of::<Event>() + text_len;
        let at = self.header.moment(stamp);
        Event { at, pid, body }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Whole,
    /// It inflated to less than it says it holds.
    Short,
    /// The file ends within it.
    Cut,
    /// What is at this offset is no buffer.
    Nonsense(u64),
    End,
}

struct Buffers<R> {
    input: R,
    /// How much has been read.
    offset: u64,
    inflated_len: u64,
    stored: Vec<u8>,
    /// Of the latest buffer, as far as they could be read.
    records: Vec<u8>,
}

impl<R: Read> Buffers<R> {
    fn new(input: R) -> Self {
        Self {
            input,
            offset: 0,
            inflated_len: 0,
            stored: Vec::new(),
            records: Vec::new(),
        }
    }

    /// Whether all of `len` was there. Memory is taken as bytes arrive, not as a header claims.
    fn fill(&mut self, len: usize) -> io::Result<bool> {
        self.stored.clear();
        let read = (&mut self.input)
            .take(len as u64)
            .read_to_end(&mut self.stored)?;
        self.offset += read as u64;
        Ok(read == len)
    }

    fn next(&mut self) -> io::Result<Next> {
        let start = self.offset;
        self.records.clear();
        let has_header = self.fill(BUFFER_HEADER_LEN)?;
        // A file that was made at its full size ends in zeros.
        if self.stored.iter().all(|byte| *byte == 0) {
            return Ok(Next::End);
        } else if !has_header {
            return Ok(Next::Cut);
        }
        let body_len = |offset| {
            let len = Cursor::at(&self.stored, offset).u32()? as usize;
            len.checked_sub(BUFFER_HEADER_LEN)
                .filter(|_| len <= MAX_BUFFER_LEN)
        };
        let (stored_len, filled_len) = (body_len(0), body_len(0x30));
        let flags = Cursor::at(&self.stored, 0x34).u16().unwrap_or_default();
        let Some(stored_len) = stored_len else {
            return Ok(Next::Nonsense(start));
        };
        let is_whole = self.fill(stored_len)?;
        let limit = filled_len.unwrap_or(0);
        if flags & IS_COMPRESSED == 0 {
            self.records.extend(self.stored.iter().take(limit));
        } else {
            self.inflated_len += limit as u64;
            if self.inflated_len > (1 << 20) + self.offset * MAX_INFLATION {
                return Ok(Next::Nonsense(start));
            }
            xpress::inflate(&self.stored, limit, &mut self.records);
        }
        Ok(if !is_whole {
            Next::Cut
        } else if Some(self.records.len()) == filled_len {
            Next::Whole
        } else {
            Next::Short
        })
    }
}
