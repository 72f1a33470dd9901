//! Writing the running kernel's offsets into the programs, and how they read its memory.
//!
//! The helper for a read costs a call at each step of a walk. Since Linux 6.2, the kernel
//! function `bpf_rdonly_cast` lets a program load from any address, with a fault giving
//! zero. aya cannot link calls to kernel functions, so they are written in here.

use zerocopy::IntoBytes;

use super::btf::Btf;
use super::layout::Layout;
use crate::abi::placeholder;

const CALL: u32 = 0x85;
const CALL_KERNEL_FUNCTION: u32 = CALL | 2 << 12;
const SET_RESULT: u32 = 0xb7;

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
}

/// The object with its placeholders filled in, as words so that it stays aligned.
pub fn fill_in(object: &[u8], layout: &Layout, reads: Reads, pid_namespace: u32) -> Vec<u64> {
    let replacement = |helper: u32| {
        Some(match (helper, reads) {
            (placeholder::CAST, Reads::Direct { cast, .. }) => (CALL_KERNEL_FUNCTION, cast),
            (placeholder::CAST_TARGET, Reads::Direct { word, .. }) => (SET_RESULT, word),
            // The verifier then drops the direct loads as dead code.
            (placeholder::CAST | placeholder::CAST_TARGET, Reads::Helper) => (SET_RESULT, 0),
            (placeholder::PID_NAMESPACE, _) => (SET_RESULT, pid_namespace),
            _ => {
                let field = helper.checked_sub(placeholder::FIRST_FIELD)?;
                (SET_RESULT, *layout.0.get(field as usize)?)
            }
        })
    };
    let mut words = vec![0_u64; object.len().div_ceil(8)];
    words.as_mut_bytes()[..object.len()].copy_from_slice(object);
    for word in words.iter_mut().filter(|word| **word as u32 == CALL) {
        if let Some((operation, operand)) = replacement((*word >> 32) as u32) {
            *word = u64::from(operation) | u64::from(operand) << 32;
        }
    }
    words
}
