//! Credentials in text that podhold passes on, such as a mount's source or a logged error.

use std::borrow::Cow;
use std::ops::Range;

const MASK: &str = "***";
/// How the names of secret options end, as in CIFS's `password=` and Azure's `accountKey=`.
const SECRET_NAMES: [&str; 12] = [
    "auth",
    "credential",
    "credentials",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "secret",
    "sig",
    "token",
];

/// Replaces the value of each secret option, and the user and password of each URL.
pub fn mask_credentials(text: &str) -> Cow<'_, str> {
    let (mut masked, mut copied) = (String::new(), 0);
    let mut word_start = 0;
    for word in text.split_inclusive(char::is_whitespace) {
        let options = word.match_indices('=').map(|(at, _)| word_start + at);
        let mut secrets =
            Vec::from_iter(user_info(word).map(|it| word_start + it.start..word_start + it.end));
        let mut end = copied;
        for equals in options {
            if equals >= end
                && let Some(value) = secret_value(text, equals)
            {
                end = value.end;
                secrets.push(value);
            }
        }
        secrets.sort_by_key(|secret| secret.start);
        for secret in secrets {
            if secret.start >= copied {
                masked.extend([&text[copied..secret.start], MASK]);
            }
            copied = copied.max(secret.end);
        }
        word_start += word.len();
    }
    if masked.is_empty() {
        return text.into();
    }
    (masked + &text[copied..]).into()
}

/// The value after the `=` at `equals`, if the name before it is that of a secret.
fn secret_value(text: &str, equals: usize) -> Option<Range<usize>> {
    let name = text[..equals]
        .trim_end_matches(|it: char| it.is_ascii_digit())
        .as_bytes();
    let is_named = |secret: &&str| {
        let start = name.len().checked_sub(secret.len());
        start.is_some_and(|start| name[start..].eq_ignore_ascii_case(secret.as_bytes()))
    };
    SECRET_NAMES.iter().find(|secret| is_named(secret))?;
    let after = &text[equals + 1..];
    let unescaped = after.trim_start_matches('\\');
    let (value, length) = match unescaped.chars().next()? {
        quote @ ('"' | '\'') => (&unescaped[1..], unescaped[1..].find(quote)),
        _ => (
            after,
            after.find(|it: char| it.is_whitespace() || ",;&\"".contains(it)),
        ),
    };
    let start = text.len() - value.len();
    Some(start..start + length.unwrap_or(value.len())).filter(|value| !value.is_empty())
}

/// What stands between `//` and `@`. A password may have either of those in it.
fn user_info(word: &str) -> Option<Range<usize>> {
    let start = word.find("//")? + 2;
    let info = &word[start..start + word[start..].rfind('@')?];
    let is_host_and_path = info.split_once('/').is_some_and(|(host, _)| {
        let port = host.split_once(':').map_or("", |(_, port)| port);
        !host.contains('@') && port.bytes().all(|byte| byte.is_ascii_digit())
    });
    (!is_host_and_path && !info.is_empty()).then_some(start..start + info.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        for (text, expected) in [
            ("//ann:hunter2@files/share", "//***@files/share"),
            ("redis://:p@ss/w@rd@db:6379/1", "redis://***@db:6379/1"),
            (
                "-o user=ann,password=hünter,ro x",
                "-o user=ann,password=***,ro x",
            ),
            ("AccountKey=a/b==;x=1", "AccountKey=***;x=1"),
            ("https://h/c?sv=1&sig=abc", "https://h/c?sv=1&sig=***"),
            ("err: token=\"a b\" pass2=c", "err: token=\"***\" pass2=***"),
            ("s3://a:key=b@h,secret=c", "s3://***,secret=***"),
        ] {
            assert_eq!(mask_credentials(text), expected);
        }
    }

    #[test]
    fn ordinary_sources_and_images_are_left_alone() {
        for text in [
            "/dev/mapper/vg-data",
            "10.0.0.7:/export/a@b",
            "//files/share@2",
            "admin@3f2a.cephfs=/volumes",
            "pulling https://registry:5000/app@sha256:abc",
            "password= is empty",
        ] {
            assert_eq!(mask_credentials(text), text);
        }
    }
}
