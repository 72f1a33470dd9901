//! The records of Windows' event log, as `ReadEventLogW` gives them ([layout]).
//!
//! [layout]: https://learn.microsoft.com/en-us/windows/win32/api/winnt/ns-winnt-eventlogrecord

use jiff::Timestamp;

use crate::cursor::Cursor;

const HEADER_LEN: usize = 56;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// It grows with each entry of the log.
    pub number: u32,
    pub time: Timestamp,
    pub source: Box<str>,
    /// Its strings, a line each.
    pub message: String,
}

impl LogEntry {
    /// Takes the next record off `records`.
    pub fn next(records: &mut &[u8]) -> Option<Self> {
        let len = Cursor::new(records).u32()? as usize;
        let (record, rest) = records.split_at_checked(len.max(HEADER_LEN))?;
        *records = rest;
        let u32_at = |offset| Cursor::at(record, offset).u32();
        let mut strings = Cursor::at(record, u32_at(36)? as usize);
        let lines = (0..Cursor::at(record, 26).u16()?).map_while(|_| strings.wide_text());
        Some(Self {
            number: u32_at(8)?,
            time: Timestamp::from_second(u32_at(12)?.into()).ok()?,
            source: Cursor::at(record, HEADER_LEN).wide_text()?,
            message: lines.collect::<Vec<_>>().join("\n"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::Payload;

    #[test]
    fn a_record_gives_its_source_and_its_strings_and_a_cut_one_nothing() {
        let header = Payload::default().u32(128).bytes(b"LfLe").u32(39_707);
        let header = header.u32(1_700_000_000).pad_to(26, 0).u16(1).pad_to(36, 0);
        let names = header.u32(84).pad_to(HEADER_LEN, 0).wide("kubelet");
        let record = names.wide("win-1").wide("E0921 failed").pad_to(128, 0).0;
        let mut records = &[&record[..], &record[..100]].concat()[..];
        let entry = LogEntry::next(&mut records).unwrap();
        assert_eq!(
            (entry.number, &*entry.source, &*entry.message),
            (39_707, "kubelet", "E0921 failed")
        );
        assert_eq!(entry.time.as_second(), 1_700_000_000);
        assert_eq!(LogEntry::next(&mut records), None);
    }
}
