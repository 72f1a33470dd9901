//! Short words that were read back, kept for good so that the types that hold them stay `Copy`.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// Together they keep a hostile file from growing the table beyond about 100 kB.
const MAX_WORDS: usize = 1024;
const MAX_WORD_BYTES: usize = 96;

/// The one copy of `word`. `None` if it is too long, or if the table is full.
pub fn intern(word: &str) -> Option<&'static str> {
    static WORDS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut words = WORDS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = words.get(word) {
        return Some(known);
    }
    if word.len() > MAX_WORD_BYTES || words.len() >= MAX_WORDS {
        return None;
    }
    let word: &'static str = word.to_owned().leak();
    words.insert(word);
    Some(word)
}
