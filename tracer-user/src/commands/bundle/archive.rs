//! The bundle's tar file, written as a stream.

use std::io::{self, Write};

use anstream::adapter::strip_str;
use tracer_core::model::text::printable_json;
use tracer_report::chunks::in_chunks;
use tracer_report::history::History;

const BLOCK: u64 = 512;

pub enum Content<'a> {
    Bytes(Vec<u8>),
    HistoryAsText(&'a History),
    HistoryAsJson(&'a History),
}

impl Content<'_> {
    fn write(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => take(bytes),
            Self::HistoryAsText(history) => in_chunks(
                |out| history.write_text(out),
                |chunk| strip_str(chunk).try_for_each(|plain| take(plain.as_bytes())),
            ),
            Self::HistoryAsJson(history) => in_chunks(
                |out| history.write_json(out),
                |chunk| take(printable_json(chunk).as_bytes()),
            ),
        }
    }
}

/// A file's size comes before it, and a history may fit neither in memory nor on a disk. So each
/// file is made twice, and the first time is only counted.
pub fn write(files: &[(&str, Content)], second: i64, out: &mut dyn Write) -> io::Result<()> {
    for (name, content) in files {
        let mut size = 0;
        content.write(|bytes| {
            size += bytes.len() as u64;
            Ok(())
        })?;
        let mut header = tar::Header::new_ustar();
        header.set_path(format!("podhold-bundle/{name}"))?;
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(second.try_into().unwrap_or(0));
        header.set_cksum();
        out.write_all(header.as_bytes())?;
        content.write(|bytes| out.write_all(bytes))?;
        out.write_all(&vec![0; (size.next_multiple_of(BLOCK) - size) as usize])?;
    }
    tar::Builder::new(out).finish()
}
