//! A script as an .etl file.

use std::collections::BTreeSet;
use std::time::Duration;

use super::payload::Payload;
use super::script::{Logged, Script};
use crate::event::Provider;
use crate::filetime::{SECONDS_BEFORE_1970, TICKS_PER_SECOND};

pub const BUFFER_LEN: usize = 4096;
/// 2026-01-01T00:00:00Z, in seconds since 1970.
pub const STARTED: u64 = 1_767_225_600;
const BUFFER_HEADER_LEN: usize = 72;
const FIRST_STAMP: u64 = 1_000_000;

fn ticks(duration: Duration) -> u64 {
    duration.as_nanos() as u64 / 100
}

impl Script {
    /// The events are dealt out to two processors, so the file is not in the order of time.
    pub fn capture(&self) -> Vec<u8> {
        self.file_of(&Vec::from_iter(self.events.iter().map(record)))
    }

    /// As xperf records it: FileIo events that name a thread, and a list of threads at the end.
    pub fn classic_capture(&self) -> Vec<u8> {
        const OPCODES: [(u16, u8); 8] = [
            (12, 64),
            (13, 65),
            (14, 66),
            (18, 70),
            (19, 71),
            (24, 76),
            (26, 79),
            (27, 80),
        ];
        let file_io = |event: &Logged| {
            let opcode = OPCODES.iter().find(|(id, _)| *id == event.id);
            match opcode.filter(|_| event.provider == Provider::KernelFile) {
                Some((_, opcode)) => kernel_record([*opcode, 4], event.at, &event.payload),
                None => record(event),
            }
        };
        let thread = |pid: u32| {
            let payload = Payload::default().u32(pid).u32(pid + 4);
            kernel_record([4, 5], self.now, &payload.0)
        };
        let pids = BTreeSet::from_iter(self.events.iter().map(|event| event.pid));
        let records = self
            .events
            .iter()
            .map(file_io)
            .chain(pids.into_iter().map(thread));
        self.file_of(&Vec::from_iter(records))
    }

    fn file_of(&self, records: &[Vec<u8>]) -> Vec<u8> {
        let mut buffers: Vec<Vec<u8>> = Vec::new();
        for processor in 0..2 {
            buffers.push(Vec::new());
            for record in records.iter().skip(processor).step_by(2).cloned() {
                match buffers.last_mut() {
                    Some(last) if BUFFER_HEADER_LEN + last.len() + record.len() <= BUFFER_LEN => {
                        last.extend(record)
                    }
                    _ => buffers.push(record),
                }
            }
        }
        buffers.insert(0, self.header(buffers.len() + 1));
        buffers.iter().flat_map(|records| buffer(records)).collect()
    }

    fn header(&self, buffer_count: usize) -> Vec<u8> {
        const LEN: u16 = 32 + 280;
        let started = (STARTED + SECONDS_BEFORE_1970) * TICKS_PER_SECOND;
        let header = Payload::default()
            .bytes(&[2, 0, 2, 0xc0])
            .u16(LEN)
            .pad_to(16, 0)
            .u64(FIRST_STAMP)
            .zeros(8);
        let session = Payload::default()
            .u32(BUFFER_LEN as u32)
            .u32(10)
            .u32(self.build)
            .u32(2);
        let session = session
            .u64(started + ticks(self.now))
            .pad_to(36, 0)
            .u32(buffer_count as u32);
        let session = session.u32(1).u32(8).u32(self.lost_events).pad_to(256, 0);
        header
            .bytes(&session.u64(TICKS_PER_SECOND).u64(started).u32(1).u32(0).0)
            .0
    }
}

fn record(event: &Logged) -> Vec<u8> {
    let len = 80 + event.payload.len();
    let header = Payload::default()
        .u16(len as u16)
        .bytes(&[0x13, 0xc0])
        .zeros(8)
        .u32(event.pid);
    let header = header
        .u64(FIRST_STAMP + ticks(event.at))
        .guid(event.provider.guid());
    let header = header.u16(event.id).bytes(&[event.version]).pad_to(80, 0);
    header
        .bytes(&event.payload)
        .pad_to(len.next_multiple_of(8), 0)
        .0
}

/// Version 3, with the shortest header.
fn kernel_record(opcode_and_group: [u8; 2], at: Duration, payload: &[u8]) -> Vec<u8> {
    let len = 16 + payload.len();
    let header = Payload::default()
        .bytes(&[3, 0, 0x11, 0xc0])
        .u16(len as u16);
    let header = header.bytes(&opcode_and_group).u64(FIRST_STAMP + ticks(at));
    header.bytes(payload).pad_to(len.next_multiple_of(8), 0).0
}

fn buffer(records: &[u8]) -> Vec<u8> {
    let filled = BUFFER_HEADER_LEN + records.len();
    let len = filled.next_multiple_of(BUFFER_LEN);
    let header = Payload::default()
        .u32(len as u32)
        .pad_to(0x30, 0)
        .u32(filled as u32);
    header
        .pad_to(BUFFER_HEADER_LEN, 0)
        .bytes(records)
        .pad_to(len, 0xff)
        .0
}
