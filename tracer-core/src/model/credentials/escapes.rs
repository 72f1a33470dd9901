//! Text in which each escape is the one byte that it stands for, however deeply it was quoted.

use std::borrow::Cow;
use std::ops::Deref;

pub struct Unescaped<'a> {
    bytes: Cow<'a, [u8]>,
    /// Where each byte and the end are in the original. It is empty if the two are the same.
    offsets: Vec<usize>,
}

impl<'a> Unescaped<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = text.as_bytes();
        if memchr::memchr3(b'\\', b'%', b'&', text).is_none() {
            return Self {
                bytes: text.into(),
                offsets: Vec::new(),
            };
        }
        let (mut bytes, mut offsets, mut at) = (Vec::new(), Vec::new(), 0);
        while at < text.len() {
            let (byte, length) = first_byte(&text[at..]);
            bytes.push(byte);
            offsets.push(at);
            at += length;
        }
        offsets.push(at);
        Self {
            bytes: bytes.into(),
            offsets,
        }
    }

    /// The place in the original.
    pub fn offset(&self, at: usize) -> usize {
        self.offsets.get(at).copied().unwrap_or(at)
    }

    /// Zero beyond the end.
    pub fn at(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    /// Zero before the start.
    pub fn before(&self, at: usize) -> u8 {
        at.checked_sub(1).map_or(0, |at| self.at(at))
    }

    pub fn from(&self, at: usize) -> &[u8] {
        self.bytes.get(at..).unwrap_or_default()
    }

    /// The end of the run of such bytes that begins at `at`.
    pub fn skip(&self, at: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
        let run = self.from(at).iter().take_while(|byte| is_skipped(**byte));
        at + run.count()
    }

    /// Like [`Self::skip`], for a look ahead that must not cost a pass over the whole text.
    pub fn peek(&self, at: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
        const FURTHEST: usize = 128;
        let run = self.from(at).iter().take(FURTHEST);
        at + run.take_while(|byte| is_skipped(**byte)).count()
    }

    /// The start of the run of such bytes that ends at `at`.
    pub fn skip_back(&self, at: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
        let before = self.bytes[..at].iter().rev();
        at - before.take_while(|byte| is_skipped(**byte)).count()
    }

    /// Whether the quote at `at` can end the string that the one at `opening` began.
    ///
    /// Each level of quoting doubles the backslashes and adds one to each quote. So a quote within
    /// the string has more than the opening one, and that of a string around it has fewer.
    pub fn closes(&self, opening: usize, at: usize) -> bool {
        let backslashes = |at| self.offset(at + 1) - self.offset(at) - 1;
        let (own, found) = (backslashes(opening), backslashes(at));
        match self.at(opening) {
            // Go's quoting doubles the backslash before an apostrophe, and adds none.
            b'\'' => self.at(at) == b'\'' && found == own,
            mark => self.at(at) == mark && (found < own || found % (2 * own + 2) == own),
        }
    }
}

impl Deref for Unescaped<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The byte with which the text begins, and the length of its spelling.
fn first_byte(text: &[u8]) -> (u8, usize) {
    let backslashes = text.iter().take_while(|byte| **byte == b'\\').count();
    match text[backslashes..] {
        // Only those that join a name to its value. Any other may be a part of a password.
        [b'%', high, low, ..] if backslashes == 0 => match hex(high, low) {
            Some(byte @ (b'=' | b'&' | b'"' | b':')) => (byte, 3),
            _ => (b'%', 1),
        },
        [b'&', ..] if text.starts_with(b"&quot;") => (b'"', 6),
        [b'&', ..] if text.starts_with(b"&#34;") => (b'"', 5),
        [b'&', ..] if text.starts_with(b"&amp;") => (b'&', 5),
        [byte, ..] if backslashes == 0 => (byte, 1),
        [byte @ (b'"' | b'\'' | b'/'), ..] => (byte, backslashes + 1),
        [b'n', ..] => (b'\n', backslashes + 1),
        [b'r', b'\\', ..] => (b'\r', backslashes + 1),
        [b'x', b'2', b'2', ..] => (b'"', backslashes + 3),
        [b't', ..] => (b'\t', backslashes + 1),
        [b'u', b'0', b'0', high, low, ..] => {
            hex(high, low).map_or((b'\\', backslashes), |byte| (byte, backslashes + 5))
        }
        _ => (b'\\', backslashes),
    }
}

fn hex(high: u8, low: u8) -> Option<u8> {
    let digit = |byte| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}
