//! How the programs read the kernel's memory.
//!
//! The helper for it costs a call at each step of a walk. Since Linux 6.2, the kernel
//! function `bpf_rdonly_cast` lets a program load from any address, with a fault giving
//! zero. aya cannot link calls to kernel functions, so they are written in here.

use zerocopy::IntoBytes;

use super::btf::Btf;
use crate::abi::CAST_PLACEHOLDER;

const CALL: u64 = 0x85;
const OF_KERNEL_FUNCTION: u64 = 2 << 12;
const SET_R0_TO_ZERO: u64 = 0xb7;

#[derive(Clone, Copy, Debug)]
pub enum Reads {
    Helper,
    /// With the BTF ids of the function, and of a struct that begins with a plain word.
    Direct {
        cast: u32,
        word: u32,
    },
}

impl Reads {
    pub fn best(btf: &Btf, functions: &[(u32, Vec<u8>)]) -> Self {
        let cast = functions
            .iter()
            .find(|(_, name)| name == b"bpf_rdonly_cast");
        match cast.zip(btf.struct_id("cpumask")) {
            Some((&(cast, _), word)) => Self::Direct { cast, word },
            None => Self::Helper,
        }
    }

    /// What the programs cast to. With 0, the verifier drops their direct loads as dead code.
    pub fn cast_target(self) -> u32 {
        match self {
            Self::Helper => 0,
            Self::Direct { word, .. } => word,
        }
    }

    /// The object with its placeholders filled in, as words so that it stays aligned.
    pub fn link(self, object: &[u8]) -> Vec<u64> {
        let mut words = vec![0; object.len().div_ceil(8)];
        words.as_mut_bytes()[..object.len()].copy_from_slice(object);
        let placeholder = CALL | u64::from(CAST_PLACEHOLDER) << 32;
        for word in words.iter_mut().filter(|word| **word == placeholder) {
            *word = match self {
                Self::Helper => SET_R0_TO_ZERO,
                Self::Direct { cast, .. } => CALL | OF_KERNEL_FUNCTION | u64::from(cast) << 32,
            };
        }
        words
    }
}
