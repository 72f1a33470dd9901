//! Reading packed little-endian fields from bytes that may end anywhere.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointerSize {
    Four = 4,
    Eight = 8,
}

/// Each read gives `None` where the bytes run out.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn at(bytes: &'a [u8], offset: usize) -> Self {
        Self(bytes.get(offset..).unwrap_or_default())
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn pointer(&mut self, size: PointerSize) -> Option<u64> {
        match size {
            PointerSize::Four => self.u32().map(u64::from),
            PointerSize::Eight => self.u64(),
        }
    }

    /// UTF-16 up to a NUL. A string without one was cut short.
    pub fn wide_text(&mut self) -> Option<Box<str>> {
        let (units, _) = self.0.as_chunks::<2>();
        let len = units.iter().position(|unit| *unit == [0, 0])?;
        self.take(2 * (len + 1))?;
        let units = units[..len].iter().copied().map(u16::from_le_bytes);
        let characters = char::decode_utf16(units);
        let characters = characters.map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER));
        Some(characters.collect())
    }

    /// Bytes up to a NUL.
    pub fn narrow_text(&mut self) -> Option<Box<str>> {
        let len = self.0.iter().position(|byte| *byte == 0)?;
        Some(String::from_utf8_lossy(&self.take(len + 1)?[..len]).into())
    }

    pub fn skip_sid(&mut self) -> Option<()> {
        let [_revision, authorities] = self.array()?;
        self.take(6 + 4 * usize::from(authorities)).map(drop)
    }
}
