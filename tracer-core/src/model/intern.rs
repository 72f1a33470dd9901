//! Short words that were read back, kept for good so that the types that hold them stay `Copy`.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer};

/// serde would try to borrow a field whose type is spelt as a reference.
pub(super) type Interned = &'static str;

/// Together they keep a hostile file from growing the table beyond about 300 kB.
const MAX_WORDS: usize = 1024;
const MAX_WORD_BYTES: usize = 256;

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

/// Like [`intern`], for a reader that goes on without the word.
pub(super) fn intern_or_other(word: &str) -> Interned {
    intern(word).unwrap_or("(other)")
}

/// Reads such a word. `null` is the empty one.
pub(super) fn interned<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Interned, D::Error> {
    let word = Option::<String>::deserialize(deserializer)?;
    Ok(intern_or_other(&word.unwrap_or_default()))
}
