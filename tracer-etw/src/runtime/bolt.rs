//! Reading a copy of a bbolt database.
//!
//! The libraries lock the file, which its owner has locked already. A commit writes its pages
//! elsewhere and then switches one of two meta pages, so a copy is whole if
//! [`revision`] is the same before and after it was taken.

use std::cell::Cell;

use crate::cursor::Cursor;

const MAGIC: u32 = 0xED0C_DAED;
const PAGE_HEADER_LEN: usize = 16;
const ELEMENT_LEN: usize = 16;
const BUCKET_HEADER_LEN: usize = 16;
const BRANCH_PAGE: u16 = 0x1;
const LEAF_PAGE: u16 = 0x2;
const IS_BUCKET: u32 = 0x1;
const CHECKED_META_LEN: usize = 56;
/// Both meta pages are within this, at any page size.
pub const MAX_HEAD_LEN: usize = (64 << 10) + 80;

struct Meta {
    page_len: usize,
    root: u64,
    transaction: u64,
}

impl Meta {
    fn at(file: &[u8], offset: usize) -> Option<Self> {
        let mut page = Cursor::at(file, offset.checked_add(PAGE_HEADER_LEN)?);
        let (checked, checksum) = (page.take(CHECKED_META_LEN)?, page.u64()?);
        let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let is_sound = Cursor::new(checked).u32()? == MAGIC
            && checked.iter().fold(0xcbf2_9ce4_8422_2325, fnv) == checksum;
        is_sound.then_some(Self {
            page_len: Cursor::at(checked, 8).u32()? as usize,
            root: Cursor::at(checked, 16).u64()?,
            transaction: Cursor::at(checked, 48).u64()?,
        })
    }

    fn latest(file: &[u8]) -> Option<Self> {
        let first = Self::at(file, 0);
        let second = Self::at(file, first.as_ref().map_or(4096, |first| first.page_len));
        first
            .into_iter()
            .chain(second)
            .max_by_key(|meta| meta.transaction)
    }
}

/// The number of the last commit, from the file's first [`MAX_HEAD_LEN`] bytes.
pub fn revision(head: &[u8]) -> Option<u64> {
    Meta::latest(head).map(|meta| meta.transaction)
}

pub struct Database<'a> {
    file: &'a [u8],
    meta: Meta,
    /// How many more elements may be read. In a damaged file, pages can lead in a circle.
    budget: Cell<usize>,
}

struct Entry<'a> {
    key: &'a [u8],
    value: &'a [u8],
    is_bucket: bool,
}

pub struct Bucket<'a> {
    database: &'a Database<'a>,
    entries: Vec<Entry<'a>>,
}

impl<'a> Database<'a> {
    pub fn open(file: &'a [u8]) -> Option<Self> {
        let budget = Cell::new(file.len() / ELEMENT_LEN);
        Some(Self {
            file,
            meta: Meta::latest(file)?,
            budget,
        })
    }

    pub fn root(&'a self) -> Option<Bucket<'a>> {
        self.read_tree(self.page(self.meta.root)?)
    }

    fn page(&self, number: u64) -> Option<&'a [u8]> {
        self.file.get(
            usize::try_from(number)
                .ok()?
                .checked_mul(self.meta.page_len)?..,
        )
    }

    fn read_tree(&'a self, top: &'a [u8]) -> Option<Bucket<'a>> {
        let (mut pages, mut entries) = (vec![top], Vec::new());
        while let Some(page) = pages.pop() {
            let mut header = Cursor::at(page, 8);
            let (kind, count) = (header.u16()?, usize::from(header.u16()?));
            self.budget.set(self.budget.get().checked_sub(count)?);
            for index in 0..count {
                let element = page.get(PAGE_HEADER_LEN + index * ELEMENT_LEN..)?;
                let mut fields = Cursor::new(element);
                match kind {
                    BRANCH_PAGE => pages.push(self.page(Cursor::at(element, 8).u64()?)?),
                    LEAF_PAGE => {
                        let is_bucket = fields.u32()? & IS_BUCKET != 0;
                        let mut data = Cursor::at(element, fields.u32()? as usize);
                        let key = data.take(fields.u32()? as usize)?;
                        let value = data.take(fields.u32()? as usize)?;
                        entries.push(Entry {
                            key,
                            value,
                            is_bucket,
                        });
                    }
                    _ => return None,
                }
            }
        }
        Some(Bucket {
            database: self,
            entries,
        })
    }

    /// A small bucket has no page of its own, and follows its header.
    fn read_bucket(&'a self, entry: &Entry<'a>) -> Option<Bucket<'a>> {
        self.read_tree(
            match Cursor::new(entry.value).u64().filter(|_| entry.is_bucket)? {
                0 => entry.value.get(BUCKET_HEADER_LEN..)?,
                number => self.page(number)?,
            },
        )
    }
}

impl<'a> Bucket<'a> {
    fn entry(&self, key: &[u8]) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub fn value(&self, key: &[u8]) -> Option<&'a [u8]> {
        Some(self.entry(key)?.value)
    }

    pub fn bucket(&self, key: &[u8]) -> Option<Self> {
        self.database.read_bucket(self.entry(key)?)
    }

    pub fn buckets(&self) -> impl Iterator<Item = (&'a [u8], Self)> {
        self.entries
            .iter()
            .filter_map(|entry| Some((entry.key, self.database.read_bucket(entry)?)))
    }
}
