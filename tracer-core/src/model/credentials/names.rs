//! Which names are those of secrets, in any spelling: `db_password`, `X-Api-Key`, `secretAccessKey`.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It may be any text, so only a known word after it is taken for prose.
    Password,
    /// Its name is also a word that errors use, as in `failed to fetch token: ...`.
    Token,
    /// A scheme such as `Bearer` may come first.
    Authorization,
    Cookie,
    /// As often as not it is no secret, like the `key` of a label.
    Doubtful,
}

/// How such names end, in lower case and without punctuation.
const ENDINGS: &[(&str, Kind)] = &[
    ("password", Kind::Password),
    ("passwd", Kind::Password),
    ("passphrase", Kind::Password),
    ("passcode", Kind::Password),
    ("pwd", Kind::Password),
    ("token", Kind::Token),
    ("secret", Kind::Token),
    ("secretid", Kind::Token),
    ("credential", Kind::Token),
    ("cred", Kind::Token),
    ("signature", Kind::Token),
    ("assertion", Kind::Token),
    ("sessionid", Kind::Token),
    ("keyring", Kind::Token),
    ("jwt", Kind::Token),
    ("bearer", Kind::Token),
    ("stringdata", Kind::Token),
    ("dockerconfigjson", Kind::Token),
    ("dockercfg", Kind::Token),
    ("authorization", Kind::Authorization),
    ("cookie", Kind::Cookie),
];

/// These count in full only as words of their own, and not in `bypass` or `oauth`.
const SHORT_ENDINGS: [(&str, Kind); 5] = [
    ("pass", Kind::Password),
    ("pw", Kind::Password),
    ("auth", Kind::Token),
    ("sig", Kind::Token),
    ("psk", Kind::Token),
];

/// What may follow the ending, as in `client-key-data` and `secrets`.
const SUFFIXES: &[&str] = &[
    "s",
    "data",
    "value",
    "hash",
    "string",
    "base",
    "b",
    "bytes",
    "pem",
    "header",
    "in",
    "encrypted",
    "text",
];

/// A key of any other sort is taken for a secret.
const PLAIN_KEYS: [&str; 16] = [
    "topology",
    "label",
    "annotation",
    "taint",
    "public",
    "cache",
    "map",
    "partition",
    "primary",
    "object",
    "snapshot",
    "parent",
    "volume",
    "pod",
    "idempotency",
    "mon",
];

/// Longer than any ending with its suffix.
const LONGEST: usize = 32;

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

impl Kind {
    pub fn of(name: &[u8]) -> Option<Self> {
        let name = &name[name.len().saturating_sub(LONGEST)..];
        let (mut letters, mut starts_word, mut length) = ([0; LONGEST], [false; LONGEST], 0);
        let mut previous = b'-';
        for &byte in name {
            if byte.is_ascii_alphabetic() {
                letters[length] = byte.to_ascii_lowercase();
                starts_word[length] = !previous.is_ascii_alphabetic()
                    || (previous.is_ascii_lowercase() && byte.is_ascii_uppercase());
                length += 1;
            }
            previous = byte;
        }
        let letters = &letters[..length];
        let stems = SUFFIXES.iter().filter_map(|suffix| stem(letters, suffix));
        let mut spellings = std::iter::once(letters).chain(stems);
        spellings.find_map(|letters| Self::by_ending(letters, &starts_word))
    }

    fn by_ending(letters: &[u8], starts_word: &[bool]) -> Option<Self> {
        let ending = |(ending, kind): &(&str, Self)| Some((stem(letters, ending)?, *kind));
        if let Some((_, kind)) = ENDINGS.iter().find_map(ending) {
            return Some(kind);
        }
        if let Some((stem, kind)) = SHORT_ENDINGS.iter().find_map(ending) {
            return Some(if starts_word[stem.len()] {
                kind
            } else {
                Self::Doubtful
            });
        }
        let sort = stem(letters, "key")?;
        let is_plain = sort.is_empty() || PLAIN_KEYS.iter().any(|it| stem(sort, it).is_some());
        Some(if is_plain {
            Self::Doubtful
        } else {
            Self::Token
        })
    }
}

fn stem<'a>(letters: &'a [u8], ending: &str) -> Option<&'a [u8]> {
    letters.strip_suffix(ending.as_bytes())
}
