//! What the kernel programs and their loader share. Both compile this module.

/// Declares a struct that crosses the kernel boundary as bytes.
macro_rules! shared {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(
            not(target_arch = "bpf"),
            derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
        )]
        $item
    )*};
}

/// Declares an enum that crosses as its number. The loader checks the number.
macro_rules! numbered {
    ($($item:item)*) => {$(
        #[repr(u8)]
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[cfg_attr(not(target_arch = "bpf"), derive(Debug, strum::FromRepr, strum::EnumIter))]
        $item
    )*};
}

mod field;
mod scan;
mod trace;

pub use field::*;
pub use scan::*;
pub use trace::*;

shared! {
    /// A run of bytes in the data that follows a record's header.
    ///
    /// A path from a walk is a list of names, leaf first, each ended by a NUL.
    /// An empty name stands for names that were left out for lack of room.
    pub struct Span {
        pub start: u16,
        pub len: u16,
    }
}

/// Operands that stand for ids in the running kernel's BTF. The loader replaces each.
pub mod placeholder {
    /// The helper that stands for `bpf_rdonly_cast`.
    pub const CAST: u32 = 0x70d4_01d0;
    /// The BTF id to cast to.
    pub const CAST_TARGET: u32 = CAST + 1;
}
