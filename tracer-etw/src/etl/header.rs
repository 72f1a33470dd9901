//! The first record of a capture, which describes the session.

use jiff::Timestamp;
use tracer_core::model::Moment;

use super::record::Record;
use crate::cursor::Cursor;
use crate::filetime;

const TIME_ZONE_LEN: usize = 172;
const CIRCULAR_MODE: u32 = 0x2;
const NANOSECONDS: i128 = 1_000_000_000;

#[derive(Clone, Debug)]
pub struct Header {
    /// Of the Windows that took the capture.
    pub build: u32,
    /// The wall time of [`Moment`] zero.
    pub started: Timestamp,
    /// When the session was stopped, if it was.
    pub ended: Option<Timestamp>,
    pub lost_events: u32,
    pub lost_buffers: u32,
    /// How many buffers the file should have. A circular one has fewer than were written.
    pub(super) buffer_count: Option<u32>,
    first_stamp: u64,
    stamps_per_second: u64,
}

impl Header {
    pub(super) fn parse(record: &Record) -> Option<Self> {
        let Record::System {
            group: 0,
            opcode: 0,
            stamp,
            pointer_size,
            payload,
            ..
        } = *record
        else {
            return None;
        };
        let u32_at = |offset| Cursor::at(payload, offset).u32();
        if u32_at(44)? != pointer_size as u32 {
            return None;
        }
        let boot_time = (56 + 2 * pointer_size as usize + TIME_ZONE_LEN).next_multiple_of(8);
        let mut times = Cursor::at(payload, boot_time + 8);
        let (frequency, started, clock) = (times.u64()?, times.u64()?, times.u32()?);
        let stamps_per_second = match clock {
            2 => filetime::TICKS_PER_SECOND,
            3 => u64::from(u32_at(52)?) * 1_000_000,
            _ => frequency,
        };
        let ended = Cursor::at(payload, 16).u64().filter(|time| *time != 0);
        Some(Self {
            build: u32_at(8)?,
            started: filetime::timestamp(started)?,
            ended: ended.and_then(filetime::timestamp),
            lost_events: u32_at(48)?,
            lost_buffers: times.u32()?,
            buffer_count: u32_at(36)
                .filter(|_| u32_at(32).is_some_and(|mode| mode & CIRCULAR_MODE == 0)),
            first_stamp: stamp,
            stamps_per_second: Some(stamps_per_second).filter(|rate| *rate > 0)?,
        })
    }

    pub(super) fn moment(&self, stamp: u64) -> Moment {
        let stamps = i128::from(stamp) - i128::from(self.first_stamp);
        let nanoseconds = stamps * NANOSECONDS / i128::from(self.stamps_per_second);
        Moment(nanoseconds.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}
