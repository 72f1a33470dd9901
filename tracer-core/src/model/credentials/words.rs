//! Telling a word of an error's sentence from a secret, where the syntax allows both.

/// How the next link of an error's chain tends to begin, and what follows a noun in a sentence.
const PROSE: &str = "a access after already an and are at auth authentication authorization bad be \
    because broken by called can can't cannot connection context could couldn't credentials delete \
    denied device dial did directory disk does doesn't empty eof err error exec exit expected \
    expired failed failure field file flag for forbidden from get has have header host http i \
    illegal in incorrect input internal invalid is it lstat malformed may mismatch missing mkdir \
    mount must needs no not of on open operation option or patch permission please post provided \
    put read readlink rejected remove request required requires resource rpc secret secrets should \
    stale stat status structure target the timed timeout to token tokens too transport umount \
    unable unauthenticated unauthorized unavailable unexpected unknown unlinkat unmount \
    unsupported value volume was were when will with write wrong";

/// What programs print where there is no value.
const BLANKS: [&str; 7] = ["nil", "<nil>", "null", "none", "true", "false", "map[]"];

const SCHEMES: [&str; 10] = [
    "Bearer",
    "Basic",
    "Digest",
    "Negotiate",
    "NTLM",
    "Token",
    "OAuth",
    "SharedKey",
    "AWS",
    "AWS4-HMAC-SHA256",
];

pub fn is_among(word: &[u8], known: &[&str]) -> bool {
    let mut known = known.iter();
    known.any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

pub fn is_blank(word: &[u8]) -> bool {
    word.is_empty() || is_among(word, &BLANKS)
}

pub fn is_scheme(word: &[u8]) -> bool {
    is_among(word, &SCHEMES)
}

/// Whether it is spelt as the words of a sentence are.
pub fn is_plain(word: &[u8]) -> bool {
    let is_lower = |byte: &u8| byte.is_ascii_lowercase() || b"/.-'".contains(byte);
    word.len() <= 20
        && word.first().is_some_and(u8::is_ascii_alphabetic)
        && word[1..].iter().all(is_lower)
}

/// Whether errors are known to go on with it. That includes an HTTP status.
pub fn is_prose(word: &[u8]) -> bool {
    let first = word.split(|byte| b"/.-".contains(byte)).next();
    let is_first = |known: &str| first.is_some_and(|it| it.eq_ignore_ascii_case(known.as_bytes()));
    let is_acronym = word.len() <= 4 && word.iter().all(u8::is_ascii_uppercase);
    matches!(
        word,
        b"x509" | b"oauth2" | [b'4' | b'5', b'0'..=b'9', b'0'..=b'9']
    ) || ((is_plain(word) || is_acronym) && PROSE.split(' ').any(is_first))
}

pub fn is_base64_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte)
}

/// Whether it looks generated. The name of a Kubernetes object has no capitals, and so does not.
pub fn is_random(word: &[u8]) -> bool {
    let has = |class: fn(&u8) -> bool| word.iter().any(class);
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
    word.len() >= 16
        && word.iter().all(|byte| is_base64_byte(*byte))
        && (has(u8::is_ascii_digit) || word.ends_with(b"="))
        && (is_mixed || word.iter().all(u8::is_ascii_alphanumeric))
}
