//! Masks the secrets in text that podhold passes on, such as a driver's error or a mount's source.
//!
//! The text is first read without its [`escapes`], so that one set of rules serves every depth of
//! quoting. A secret is then known by the name that comes before it ([`fields`]), by its place in
//! an address ([`urls`]), or by its own form ([`tokens`]). Each of these is one pass over the text.

mod escapes;
mod fields;
mod label;
mod names;
mod secret;
#[cfg(test)]
mod tests;
mod tokens;
mod urls;
mod values;
mod words;

use std::borrow::Cow;

use self::escapes::Unescaped;

const MASK: &str = "***";
/// A mask can change how the text around it reads, so masked text is looked at again.
const MOST_ROUNDS: usize = 8;

/// Replaces each secret with `***`. Call it before the text is cut, unescaped or joined into one
/// line, since any of those can part a secret from what marks it. Masking twice changes nothing.
pub fn mask_credentials(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..MOST_ROUNDS {
        match masked(&text) {
            Some(masked) => text = masked.into(),
            None => break,
        }
    }
    text
}

/// `None` if there is nothing to change.
fn masked(text: &str) -> Option<String> {
    let plain = Unescaped::new(text);
    let mut secrets = fields::find(&plain);
    urls::find(&plain, &mut secrets);
    tokens::find(&plain, &mut secrets);
    if secrets.is_empty() {
        return None;
    }
    secrets.sort_unstable_by_key(|secret| secret.start);
    let (mut masked, mut copied) = (String::new(), 0);
    for secret in secrets {
        let start = text.floor_char_boundary(plain.offset(secret.start));
        if start > copied || masked.is_empty() {
            masked.extend([&text[copied..start], MASK]);
        }
        copied = copied.max(text.ceil_char_boundary(plain.offset(secret.end)));
    }
    masked.push_str(&text[copied..]);
    (masked != text).then_some(masked)
}
