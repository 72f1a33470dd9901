//! An event before it is decoded.

use crate::cursor::PointerSize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    KernelFile,
    KernelProcess,
    Vhdmp,
}

/// An event as ETW delivers it.
#[derive(Clone, Copy, Debug)]
pub struct RawEvent<'a> {
    pub provider: Provider,
    pub id: u16,
    pub version: u8,
    pub pointer_size: PointerSize,
    pub payload: &'a [u8],
}
