//! Packed little-endian fields.

#[derive(Clone, Debug, Default)]
pub struct Payload(pub Vec<u8>);

impl Payload {
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn zeros(self, len: usize) -> Self {
        self.bytes(&vec![0; len])
    }

    pub fn pad_to(mut self, len: usize, byte: u8) -> Self {
        assert!(self.0.len() <= len, "the fields overrun offset {len}");
        self.0.resize(len, byte);
        self
    }

    pub fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn guid(self, guid: u128) -> Self {
        let groups = self
            .u32((guid >> 96) as u32)
            .u16((guid >> 80) as u16)
            .u16((guid >> 64) as u16);
        groups.bytes(&(guid as u64).to_be_bytes())
    }

    pub fn wide(self, text: &str) -> Self {
        text.encode_utf16().fold(self, Self::u16).u16(0)
    }

    pub fn narrow(self, text: &str) -> Self {
        self.bytes(text.as_bytes()).zeros(1)
    }

    /// The system integrity level.
    pub fn sid(self) -> Self {
        self.bytes(&[1, 1, 0, 0, 0, 0, 0, 16]).u32(0x4000)
    }
}
