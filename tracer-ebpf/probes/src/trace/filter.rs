//! Whether a path's text may name a pod path. The loader has the last word.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::map;
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{HashMap, LpmTrie};

use crate::abi::PREFIX_LEN;
use crate::kernel::word;
use crate::scratch::{Scratch, scratch};

/// The known spellings of the traced roots.
#[map]
static PREFIXES: LpmTrie<[u8; PREFIX_LEN], u8> = LpmTrie::with_max_entries(256, BPF_F_NO_PREALLOC);

/// The first eight bytes of each pod's UID. They give away a pod path under any
/// other spelling, such as a node agent's `/host/pods`.
#[map]
static POD_UIDS: HashMap<u64, u8> = HashMap::with_max_entries(1, 0);

const WORD: usize = 8;

#[repr(C)]
pub struct PrefixKey {
    /// As in [`Key`].
    bits: u32,
    text: [u8; PREFIX_LEN],
    padding: u32,
}

pub enum Match {
    No,
    Yes,
    Unreadable,
}

/// Reads the start of a path, and tells whether it is absolute.
#[inline(always)]
pub fn read_prefix(scratch: &mut Scratch, text: u64) -> Option<bool> {
    let key = &mut scratch.trace.prefix;
    // SAFETY: the destination has that length, and the helper checks the source.
    let written = unsafe {
        helpers::bpf_probe_read_user_str(
            key.text.as_mut_ptr().cast(),
            PREFIX_LEN as u32,
            text as *const _,
        )
    };
    key.bits = (written as u32).wrapping_sub(1).wrapping_mul(8);
    (written > 0).then_some(key.text[0] == b'/')
}

/// Matches what [`read_prefix`] read. Returns a [`Match`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn match_prefix(slot: u32, is_removal: u32) -> u32 {
    let key = &scratch!(slot).trace.prefix;
    // SAFETY: `PrefixKey` starts with the members of `Key`, which is packed.
    let trie_key = unsafe { &*core::ptr::from_ref(key).cast::<Key<[u8; PREFIX_LEN]>>() };
    if PREFIXES.get(trie_key).is_some() || match_name(slot, 0, is_removal) != 0 {
        return Match::Yes as u32;
    }
    for at in 0..PREFIX_LEN - WORD {
        match key.text[at] {
            0 => break,
            b'/' if match_name(slot, at as u32 + 1, is_removal) != 0 => return Match::Yes as u32,
            _ => {}
        }
    }
    Match::No as u32
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn match_name(slot: u32, at: u32, is_removal: u32) -> u32 {
    let key = &scratch!(slot).trace.prefix;
    let at = core::hint::black_box(at as usize);
    let Some(name) = key.text.get(at..).and_then(<[u8]>::first_chunk::<WORD>) else {
        return 0;
    };
    if (at + WORD) * 8 > key.bits as usize {
        return 0;
    }
    let name = word(name);
    let is_cgroup = name == word(b"kubepods") || name == word(b"kubelet-");
    (POD_UIDS.get_ptr(name).is_some() || (is_removal != 0 && is_cgroup)).into()
}
