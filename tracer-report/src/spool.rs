//! Bytes that are put aside and read back in any order, in little memory.
//!
//! They are compressed in blocks. The first blocks stay in memory, which is enough for a history
//! of the default size, so a node whose disks are full or read-only still gets its answer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

const BLOCK_BYTES: usize = 64 << 10;
/// Of compressed blocks.
const MEMORY_BYTES: usize = 6 << 20;
/// Of blocks that have been unpacked.
const CACHE_BYTES: usize = 1 << 20;

/// Where an item is. A later item has a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    block: u32,
    offset: u32,
}

impl Address {
    pub const BYTES: usize = 8;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u64::from(self.block) << 32 | u64::from(self.offset)).to_le_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let both = u64::from_le_bytes(bytes);
        Self {
            block: (both >> 32) as u32,
            offset: both as u32,
        }
    }
}

enum Block {
    InMemory(Box<[u8]>),
    InFile { start: u64, length: usize },
}

pub struct Spool {
    /// Where the file may be made, in order of preference.
    directories: Vec<PathBuf>,
    /// It has no name, so nothing is left of it however podhold ends.
    file: Option<File>,
    blocks: Vec<Block>,
    in_memory: usize,
    /// The items of the next block, each after its length.
    open: Vec<u8>,
    cache: RefCell<VecDeque<(u32, Vec<u8>)>>,
}

impl Spool {
    /// `directory` is tried before the system's temporary directory, which may be memory.
    pub fn new(directory: Option<PathBuf>) -> Self {
        let directories = directory.into_iter().chain([std::env::temp_dir()]);
        Self {
            directories: directories.flat_map(std::path::absolute).collect(),
            file: None,
            blocks: Vec::new(),
            in_memory: 0,
            open: Vec::new(),
            cache: RefCell::default(),
        }
    }

    /// Adds one item, which is these parts in a row.
    pub fn push(&mut self, parts: &[&[u8]]) -> io::Result<Address> {
        let number = |size: usize| u32::try_from(size).map_err(io::Error::other);
        let address = Address {
            block: number(self.blocks.len())?,
            offset: number(self.open.len())?,
        };
        let length = number(parts.iter().map(|part| part.len()).sum())?;
        self.open.extend(length.to_le_bytes());
        parts.iter().for_each(|part| self.open.extend(*part));
        if self.open.len() >= BLOCK_BYTES {
            self.close_block()?;
        }
        Ok(address)
    }

    fn close_block(&mut self) -> io::Result<()> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&std::mem::take(&mut self.open))?;
        let packed = encoder.finish()?;
        let is_memory_full = self.in_memory >= MEMORY_BYTES;
        let stored = is_memory_full.then(|| self.store(&packed).ok()).flatten();
        self.blocks.push(stored.unwrap_or_else(|| {
            self.in_memory += packed.len();
            Block::InMemory(packed[..].into())
        }));
        Ok(())
    }

    fn store(&mut self, packed: &[u8]) -> io::Result<Block> {
        if self.file.is_none() {
            let mut directories = self.directories.drain(..);
            self.file = directories.find_map(|directory| tempfile::tempfile_in(directory).ok());
        }
        let mut file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(packed)?;
        let length = packed.len();
        Ok(Block::InFile { start, length })
    }

    pub fn get(&self, address: Address) -> io::Result<Vec<u8>> {
        let item = |block: &[u8]| {
            let (length, rest) = block.get(address.offset as usize..)?.split_first_chunk()?;
            Some(rest.get(..u32::from_le_bytes(*length) as usize)?.to_vec())
        };
        let item = |block| item(block).ok_or(io::Error::from(io::ErrorKind::InvalidData));
        let Some(block) = self.blocks.get(address.block as usize) else {
            return item(&self.open);
        };
        let mut cache = self.cache.borrow_mut();
        let known = cache
            .iter()
            .position(|(number, _)| *number == address.block);
        let unpacked = match known.and_then(|at| cache.remove(at)) {
            Some((_, unpacked)) => unpacked,
            None => self.unpack(block)?,
        };
        while cache.iter().map(|(_, it)| it.len()).sum::<usize>() > CACHE_BYTES {
            cache.pop_back();
        }
        let found = item(&unpacked);
        cache.push_front((address.block, unpacked));
        found
    }

    fn unpack(&self, block: &Block) -> io::Result<Vec<u8>> {
        let mut read = Vec::new();
        let packed: &[u8] = match block {
            Block::InMemory(packed) => packed,
            Block::InFile { start, length } => {
                let mut file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
                read.resize(*length, 0);
                file.seek(SeekFrom::Start(*start))?;
                file.read_exact(&mut read)?;
                &read
            }
        };
        let mut unpacked = Vec::with_capacity(BLOCK_BYTES * 9 / 8);
        DeflateDecoder::new(packed).read_to_end(&mut unpacked)?;
        Ok(unpacked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_from_memory_from_the_file_and_without_one() {
        let scratch = tempfile::tempdir().unwrap();
        for (directory, has_file) in [("", true), ("absent", false)] {
            let mut spool = Spool::new(None);
            spool.directories = vec![scratch.path().join(directory)];
            spool.in_memory = MEMORY_BYTES - 1;
            let item = |index: usize| index.to_string().repeat(index * 7).into_bytes();
            let addresses = (0..200).map(|index| spool.push(&[&item(index)]).unwrap());
            let addresses = Vec::from_iter(addresses);
            for (index, address) in addresses.into_iter().enumerate().rev() {
                let address = Address::from_bytes(address.to_bytes());
                assert_eq!(spool.get(address).unwrap(), item(index));
            }
            assert_eq!(spool.file.is_some(), has_file);
        }
    }
}
