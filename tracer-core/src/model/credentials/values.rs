//! Where a value ends, in each syntax. One that was cut off runs to the end of the text.

use std::ops::Range;

use super::escapes::Unescaped;
use super::names::is_name_byte;
use super::{MASK, words};

pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// Whether it can follow the end of a value. Zero is the end of the text.
fn is_boundary(byte: u8) -> bool {
    byte == 0 || byte.is_ascii_whitespace() || is_quote(byte) || b",;:.&)]}<>".contains(&byte)
}

/// A value that was masked before.
pub fn mask(text: &Unescaped, start: usize) -> Option<Range<usize>> {
    let end = start + MASK.len();
    (text.from(start).starts_with(MASK.as_bytes()) && is_boundary(text.at(end)))
        .then_some(start..end)
}

/// What is within quotes or brackets. `None` if the value begins with neither.
pub fn enclosed(text: &Unescaped, start: usize) -> Option<Range<usize>> {
    // Python's bytes.
    let quote = start + usize::from(text.from(start).starts_with(b"b'"));
    if !is_quote(text.at(quote)) {
        return bracketed(text, start);
    }
    // This quote ends a string that the name is in.
    if text.at(quote + 1).is_ascii_whitespace() {
        return Some(quote..quote);
    }
    Some(string(text, quote))
}

pub fn string(text: &Unescaped, quote: usize) -> Range<usize> {
    // Its end may have been cut out since it was masked.
    let earlier = mask(text, quote + 1).filter(|mask| text.at(mask.end) == b' ');
    earlier.unwrap_or_else(|| quote + 1..closing_quote(text, quote))
}

fn closing_quote(text: &Unescaped, opening: usize) -> usize {
    let mut at = opening + 1;
    while at < text.len() {
        if text.closes(opening, at) {
            // YAML and SQL write an apostrophe twice.
            if text.from(at).starts_with(b"''") {
                at += 1;
            // Some logs have lost their backslashes, so a quote alone does not show the end.
            } else if is_boundary(text.at(at + 1)) || text.at(at + 1) == b'/' {
                break;
            }
        }
        at += 1;
    }
    at
}

/// Also a literal with its type, such as `map[a:b]`, `[]string{"a"}` or `Some("a")`.
fn bracketed(text: &Unescaped, start: usize) -> Option<Range<usize>> {
    let is_of_type = |byte| is_name_byte(byte) || b"[]*&".contains(&byte);
    let mut after_type = text.peek(start, is_of_type);
    if text[start..after_type].ends_with(b"interface") && text.at(after_type + 1) == b'{' {
        after_type += 1;
    }
    let opening = match text.from(after_type) {
        [b'{', ..] | [b'(', b'"' | b'\'', ..] => after_type,
        _ if text.from(start).starts_with(b"map[") => start + 3,
        _ => start,
    };
    let first_closing = closing_bracket(text, opening)?;
    let mut closing = first_closing;
    while let Some(next) = closing_bracket(text, closing + 1) {
        closing = next;
    }
    let end = text.len().min(closing + 1);
    Some(if !is_boundary(text.at(end)) {
        start..word(text, end).end
    } else if words::is_blank(&text[start..end]) {
        start..start
    } else if opening == start && closing == first_closing {
        start + 1..closing
    } else {
        start..end
    })
}

/// `None` if no bracket opens there.
fn closing_bracket(text: &Unescaped, opening: usize) -> Option<usize> {
    let (open, close) = match text.at(opening) {
        b'{' => (b'{', b'}'),
        b'[' => (b'[', b']'),
        b'(' => (b'(', b')'),
        b'<' => (b'<', b'>'),
        _ => return None,
    };
    let (mut depth, mut at) = (0_usize, opening);
    while at < text.len() {
        match text.at(at) {
            b'"' if !text.before(at).is_ascii_alphanumeric() => at = closing_quote(text, at),
            byte if byte == open => depth += 1,
            // Go does not quote a password that has a bracket in it.
            byte if byte == close && (depth > 1 || !text.at(at + 1).is_ascii_alphanumeric()) => {
                depth -= 1;
                if depth == 0 {
                    return Some(at);
                }
            }
            _ => {}
        }
        at += 1;
    }
    Some(text.len())
}

/// Up to the first place that `is_end` accepts, less the punctuation of the sentence around it.
fn until(text: &Unescaped, start: usize, is_end: impl Fn(usize) -> bool) -> Range<usize> {
    let end = (start..text.len()).find(|at| is_end(*at));
    let value = &text[start..end.unwrap_or(text.len())];
    let last = value.iter().rposition(|byte| !b":,;)]} \r".contains(byte));
    start..last.map_or(start, |last| start + last + 1)
}

fn ends_word(text: &Unescaped, at: usize) -> bool {
    let (byte, next) = (text.at(at), text.at(at + 1));
    byte.is_ascii_whitespace()
        || (is_quote(byte) && is_boundary(next))
        || (byte == b',' && is_quote(next))
}

pub fn word(text: &Unescaped, start: usize) -> Range<usize> {
    until(text, start, |at| ends_word(text, at))
}

/// The same, without the cost of a long word that turns out to be no secret.
pub fn first_word<'a>(text: &'a Unescaped, start: usize) -> &'a [u8] {
    &text[until(text, start, |at| at > start + 128 || ends_word(text, at))]
}

/// In a list of mount options, a query or a connection string. A password may have the list's
/// separator in it, so that counts only before what looks like another option.
pub fn option(text: &Unescaped, start: usize) -> Range<usize> {
    let is_before_option = |at: usize| {
        let is_of_name = |byte| is_name_byte(byte) || (byte == b' ' && text.at(at) == b';');
        let end = text.peek(at + 1, is_of_name);
        let is_flag = text.at(at) == b',' && words::is_plain(&text[at + 1..end]);
        (end > at + 1 && text.at(end) == b'=') || (is_flag && is_boundary(text.at(end)))
    };
    until(text, start, |at| {
        ends_word(text, at) || (b",;&".contains(&text.at(at)) && is_before_option(at))
    })
}

/// In a connection string such as `Server=db;Password=two words;`.
pub fn up_to_semicolon(text: &Unescaped, start: usize) -> Range<usize> {
    let option = option(text, start);
    let end = text.peek(option.end, |byte| !b";:=\"\n".contains(&byte));
    if text.at(end) == b';' {
        start..end
    } else {
        option
    }
}

/// In Go's `map[a:b c:d]` or `{A:b C:d}`, where it may have spaces.
pub fn go_field(text: &Unescaped, start: usize) -> Range<usize> {
    let is_before_field = |at: usize| {
        let end = text.peek(at + 1, |byte| is_name_byte(byte) || byte == b'/');
        end > at + 1 && text.at(end) == b':'
    };
    until(text, start, |at| match text.at(at) {
        b' ' | b',' => is_before_field(at),
        b']' | b'}' => is_boundary(text.at(at + 1)),
        byte => byte == b'\n',
    })
}

/// In YAML, whose plain values can have spaces, but no colon before one.
pub fn rest_of_line(text: &Unescaped, start: usize) -> Range<usize> {
    until(text, start, |at| match text.at(at) {
        b':' => text.at(at + 1) == b' ',
        b'"' => is_boundary(text.at(at + 1)),
        byte => byte == b'\n',
    })
}

/// The lines after `line_end` that YAML nests in a name with this indentation.
pub fn block(text: &Unescaped, line_end: usize, indent: usize) -> Range<usize> {
    let start = text.skip(line_end, |byte| byte.is_ascii_whitespace());
    let (mut at, mut end) = (line_end, start);
    while text.at(at) == b'\n' {
        let first = text.skip(at + 1, is_space);
        let depth = first - at - 1 + usize::from(text.from(first).starts_with(b"- "));
        if depth <= indent && text.at(first) != b'\n' {
            break;
        }
        at = text.skip(first, |byte| byte != b'\n');
        if at > first {
            end = at;
        }
    }
    start..end
}

/// A header's `a=b; c=d` or `a="b", c="d"`.
pub fn parameters(text: &Unescaped, start: usize) -> Range<usize> {
    let mut at = start;
    loop {
        let equals = text.peek(at, is_name_byte);
        let end = match text.from(equals) {
            // Unless it is base64's padding, at the end of a string.
            [b'=', b'"', next, ..] if !is_boundary(*next) => {
                text.len().min(closing_quote(text, equals + 1) + 1)
            }
            _ => word(text, at).end,
        };
        at = text.peek(end + 1, is_space);
        let name_end = text.peek(at, is_name_byte);
        if !b",;".contains(&text.at(end)) || name_end == at || text.at(name_end) != b'=' {
            return start..end;
        }
    }
}
