//! The records in a buffer.

use tracer_core::model::Pid;

use crate::cursor::Cursor;
use crate::event::{Malformed, PointerSize, Provider, RawEvent};

const ALIGNMENT: usize = 8;
const PADDING: [u8; 4] = [0xff; 4];
const HAS_EXTENSIONS: u16 = 0x1;
const CLASSIC_HEADER_LEN: usize = 48;
const MANIFEST_HEADER_LEN: usize = 80;

pub enum Record<'a> {
    /// From the kernel logger, or the session itself.
    System {
        group: u8,
        opcode: u8,
        version: u8,
        pointer_size: PointerSize,
        stamp: u64,
        /// The shortest header has no thread and process.
        pid: Option<Pid>,
        payload: &'a [u8],
    },
    /// From a provider without a manifest.
    Classic {
        guid: u128,
        opcode: u8,
        payload: &'a [u8],
    },
    /// From one of podhold's providers.
    Event {
        stamp: u64,
        pid: Pid,
        raw: RawEvent<'a>,
    },
    Other,
}

/// Takes the next record off `bytes`. After an error the rest of them cannot be read.
pub fn next<'a>(bytes: &mut &'a [u8]) -> Result<Option<Record<'a>>, Malformed> {
    if bytes.is_empty() || bytes.starts_with(&PADDING) {
        return Ok(None);
    }
    let kind = *bytes.get(2).ok_or(Malformed)?;
    let system_header_len = match kind {
        0x01 | 0x02 => Some(32),
        0x03 | 0x04 => Some(24),
        0x10 | 0x11 => Some(16),
        _ => None,
    };
    let len = Cursor::at(bytes, system_header_len.map_or(0, |_| 4)).u16();
    let len = len.map(usize::from).filter(|len| *len >= ALIGNMENT);
    let record = len.and_then(|len| bytes.get(..len)).ok_or(Malformed)?;
    *bytes = Cursor::at(bytes, record.len().next_multiple_of(ALIGNMENT)).rest();

    let pointer_size = match kind {
        0x01 | 0x03 | 0x10 | 0x12 => PointerSize::Four,
        _ => PointerSize::Eight,
    };
    let parsed = match (system_header_len, kind) {
        (Some(header_len), _) => system(record, header_len, pointer_size),
        (_, 0x0a | 0x14) => classic(record),
        (_, 0x12 | 0x13) => manifest(record, pointer_size),
        _ => Some(Record::Other),
    };
    parsed.map(Some).ok_or(Malformed)
}

fn system(record: &[u8], header_len: usize, pointer_size: PointerSize) -> Option<Record<'_>> {
    let (header, payload) = record.split_at_checked(header_len)?;
    Some(Record::System {
        version: header[0],
        opcode: header[6],
        group: header[7],
        pointer_size,
        pid: (header_len > 16)
            .then(|| Cursor::at(header, 12).u32().map(Pid))
            .flatten(),
        stamp: Cursor::at(header, if header_len == 16 { 8 } else { 16 }).u64()?,
        payload,
    })
}

fn classic(record: &[u8]) -> Option<Record<'_>> {
    let (header, payload) = record.split_at_checked(CLASSIC_HEADER_LEN)?;
    Some(Record::Classic {
        guid: guid(&mut Cursor::at(header, 24))?,
        opcode: header[4],
        payload,
    })
}

fn manifest(record: &[u8], pointer_size: PointerSize) -> Option<Record<'_>> {
    let (header, rest) = record.split_at_checked(MANIFEST_HEADER_LEN)?;
    let mut fields = Cursor::at(header, 4);
    let (flags, _property, _thread) = (fields.u16()?, fields.u16()?, fields.u32()?);
    let (pid, stamp) = (Pid(fields.u32()?), fields.u64()?);
    let Some(provider) = Provider::of(guid(&mut fields)?) else {
        return Some(Record::Other);
    };
    let raw = RawEvent {
        provider,
        id: fields.u16()?,
        version: fields.u8()?,
        pointer_size,
        payload: if flags & HAS_EXTENSIONS == 0 {
            rest
        } else {
            after_extensions(rest)?
        },
    };
    Some(Record::Event { stamp, pid, raw })
}

/// Passes over a chain of items such as a stack trace.
fn after_extensions(bytes: &[u8]) -> Option<&[u8]> {
    let mut items = Cursor::new(bytes);
    loop {
        let (_len, _kind, linkage, data_len) =
            (items.u16()?, items.u16()?, items.u16()?, items.u16()?);
        items.take(usize::from(data_len).next_multiple_of(ALIGNMENT))?;
        if linkage & 1 == 0 {
            return Some(items.rest());
        }
    }
}

/// Only its first three groups are little-endian.
fn guid(fields: &mut Cursor) -> Option<u128> {
    let (first, second, third) = (fields.u32()?, fields.u16()?, fields.u16()?);
    let high = u64::from(first) << 32 | u64::from(second) << 16 | u64::from(third);
    Some(u128::from(high) << 64 | u128::from(u64::from_be_bytes(fields.array()?)))
}
