//! What an iterator writes.

use std::fs::File;
use std::io::{self, BufReader, Read};

use aya::programs::Iter;

use super::loader::{LoadError, Object};

const BUFFER_BYTES: usize = 32 << 10;

pub type Output = BufReader<Unbroken>;

/// The kernel takes a break after a million elements that gave no output.
pub struct Unbroken(File);

impl Read for Unbroken {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }
}

/// The program runs as this is read.
pub fn open(object: &mut Object, name: &'static str) -> Result<Output, LoadError> {
    let program: &mut Iter = object.program(name)?;
    let link = program.attach().and_then(|id| program.take_link(id));
    let file = link.map_err(failed)?.into_file().map_err(failed)?;
    Ok(BufReader::with_capacity(BUFFER_BYTES, Unbroken(file)))
}

pub fn failed(error: impl std::error::Error + 'static) -> LoadError {
    LoadError::during("run its iterators", error)
}
