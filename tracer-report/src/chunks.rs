//! Output of any length, passed on in pieces.

use std::io::{self, Write};

const CHUNK_BYTES: usize = 64 << 10;

/// Gives `take` all that `write` writes. Only the last piece can end within a line, so no
/// character and no colour is cut in two.
pub fn in_chunks(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    take: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<()> {
    let pending = Vec::new();
    let mut chunks = Chunks { pending, take };
    write(&mut chunks)?;
    chunks.pass_on(chunks.pending.len())
}

struct Chunks<Take> {
    pending: Vec<u8>,
    take: Take,
}

impl<Take: FnMut(&str) -> io::Result<()>> Chunks<Take> {
    fn pass_on(&mut self, length: usize) -> io::Result<()> {
        (self.take)(&String::from_utf8_lossy(&self.pending[..length]))?;
        self.pending.drain(..length);
        Ok(())
    }
}

impl<Take: FnMut(&str) -> io::Result<()>> Write for Chunks<Take> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let before = self.pending.len();
        self.pending.extend_from_slice(bytes);
        if self.pending.len() >= CHUNK_BYTES
            && let Some(end) = memchr::memrchr(b'\n', bytes)
        {
            self.pass_on(before + end + 1)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
