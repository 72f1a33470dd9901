//! The user and password in an address. A signed URL's parameters are [fields](super::fields).

use std::ops::Range;

use super::escapes::Unescaped;
use super::names::is_name_byte;

pub fn find(text: &Unescaped, secrets: &mut Vec<Range<usize>>) {
    if !text.contains(&b'@') {
        return;
    }
    let mut start = 0;
    for end in 0..=text.len() {
        let is_url_next = text.from(end).starts_with(b"://");
        if end == text.len() || text[end].is_ascii_whitespace() || text[end] == b'"' || is_url_next
        {
            let word = &text[start..end];
            let found = user_info(word).or_else(|| dsn_password(word));
            secrets.extend(found.map(|found| start + found.start..start + found.end));
            start = end + 1;
        }
    }
}

/// What stands between `//` and `@`. A password may have either of those in it.
fn user_info(word: &[u8]) -> Option<Range<usize>> {
    let start = word.windows(2).position(|pair| pair == b"//")? + 2;
    let info = &word[start..start + memchr::memrchr(b'@', &word[start..])?];
    let is_host_and_path = memchr::memchr(b'/', info).is_some_and(|slash| {
        let host = &info[..slash];
        let port = memchr::memrchr(b':', host).map_or(&[][..], |colon| &host[colon + 1..]);
        !host.contains(&b'@') && port.iter().all(u8::is_ascii_digit)
    });
    (!is_host_and_path && !info.is_empty()).then_some(start..start + info.len())
}

/// In `user:password@tcp(db:3306)/name` or `user:password@db:5432`, which have no scheme.
fn dsn_password(word: &[u8]) -> Option<Range<usize>> {
    let at = memchr::memrchr(b'@', word)?;
    let server = &word[at + 1..];
    let (host, rest) = server.split_at(server.iter().take_while(|it| is_name_byte(**it)).count());
    let is_server = match rest {
        [b'(', ..] => matches!(host, b"tcp" | b"unix" | b""),
        [b':', port @ ..] => {
            let digits = port.iter().take_while(|byte| byte.is_ascii_digit()).count();
            // Neither an image's digest nor the next address in a list is a port.
            (2..=5).contains(&digits)
                && !port.get(digits).is_some_and(|byte| is_name_byte(*byte))
                && host != b"sha256"
        }
        _ => false,
    };
    let start = memchr::memchr(b':', &word[..at])? + 1;
    (is_server && start < at && word[start] != b'/').then_some(start..at)
}
