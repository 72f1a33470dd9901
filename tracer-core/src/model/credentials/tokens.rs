//! Secrets that are known by their own form, whatever stands before them.

use std::ops::Range;

use super::escapes::Unescaped;
use super::words::is_base64_byte;

/// How issuers begin their tokens, and the length of the shortest.
const PREFIXES: [(&str, usize); 19] = [
    // A JWT, or any other JSON object in base64.
    ("eyJ", 24),
    // A PEM block in base64, as a kubeconfig has its key.
    ("LS0tLS1CRUdJTi", 24),
    ("AKIA", 20),
    ("ASIA", 20),
    ("k8s-aws-v1.", 32),
    ("AIza", 39),
    ("ya29.", 24),
    ("ghp_", 24),
    ("gho_", 24),
    ("ghs_", 24),
    ("ghu_", 24),
    ("github_pat_", 32),
    ("glpat-", 26),
    ("hvs.", 24),
    ("hvb.", 24),
    ("xoxb-", 24),
    ("xoxp-", 24),
    ("dop_v1_", 32),
    ("sk_live_", 24),
];

const CEPH_KEY_LENGTH: usize = 40;

pub fn find(text: &Unescaped, secrets: &mut Vec<Range<usize>>) {
    let mut at = 0;
    while at < text.len() {
        match private_key(text, at).or_else(|| token(text, at)) {
            Some(end) => {
                secrets.push(at..end);
                at = end;
            }
            None => {
                at = text
                    .skip(at, |byte| byte.is_ascii_alphanumeric())
                    .max(at + 1)
            }
        }
    }
}

/// The end of the token that begins at `start`, if one does.
fn token(text: &Unescaped, start: usize) -> Option<usize> {
    let rest = text.from(start);
    if let Some(key) = rest.get(..CEPH_KEY_LENGTH)
        && key.starts_with(b"AQ")
        && key.ends_with(b"==")
        && key.iter().all(|byte| is_base64_byte(*byte))
    {
        return Some(start + CEPH_KEY_LENGTH);
    }
    let mut prefixes = PREFIXES.iter();
    let (_, shortest) = prefixes.find(|(prefix, _)| rest.starts_with(prefix.as_bytes()))?;
    let is_of_token = |byte| is_base64_byte(byte) || byte == b'.';
    let is_long = text.peek(start, is_of_token) >= start + shortest;
    is_long.then(|| text.skip(start, is_of_token))
}

/// The end of the PEM block that begins at `start`, if it has a private key.
fn private_key(text: &Unescaped, start: usize) -> Option<usize> {
    const DASHES: &[u8] = b"-----";
    text.from(start).strip_prefix(b"-----BEGIN ")?;
    let is_of_title = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ';
    let body = text.peek(start + DASHES.len(), is_of_title);
    memchr::memmem::find(&text[start..body], b"PRIVATE KEY")?;
    let footer = memchr::memmem::find(text.from(body), b"-----END ");
    Some(footer.map_or(text.len(), |footer| {
        let title_end = text.peek(body + footer + DASHES.len(), is_of_title);
        text.peek(title_end, |byte| byte == b'-')
    }))
}
