//! Whether what follows a secret's name is its value, or only the rest of a sentence.
//!
//! kubelet writes `volume "token": rpc error` and `/volumes/token: device or resource busy`, and
//! the diagnosis reads those words.

use std::ops::Range;

use super::escapes::Unescaped;
use super::label::{Label, Link, Place};
use super::names::Kind;
use super::values::{self, is_quote, is_space};
use super::words;

pub fn value(
    text: &Unescaped,
    label: &Label,
    kind: Kind,
    is_in_brackets: bool,
) -> Option<Range<usize>> {
    let start = label.value;
    if values::mask(text, start).is_some() {
        return None;
    }
    let is_quoted = is_quote(text.at(start));
    let word = values::first_word(text, start + usize::from(is_quoted));
    let is_option = label.link == Link::Equals && !label.is_quoted && start == label.name.end + 1;
    let is_flag = text.at(label.name.start) == b'-';
    let is_argument = is_flag && !word.starts_with(b"/");
    let is_doubted =
        kind == Kind::Doubtful && !is_option && !is_argument && !words::is_random(word);
    if is_doubted || (!is_quoted && !word.is_empty() && words::is_blank(word)) {
        return None;
    }
    match label.link {
        _ if is_quoted && label.is_quoted && label.is_assignment() => {
            Some(values::string(text, start))
        }
        Link::Equals => values::enclosed(text, start).or_else(|| Some(assigned(text, label, kind))),
        Link::Colon => {
            values::enclosed(text, start).or_else(|| after_colon(text, label, kind, is_in_brackets))
        }
        Link::SpacedColon => after_spaced_colon(text, label, kind, is_in_brackets),
        Link::Space | Link::Comma if is_flag => {
            let is_value = !word.starts_with(b"-") && (is_quoted || !words::is_prose(word));
            is_value.then(|| argument(text, start))
        }
        Link::Space => after_space(text, label, kind),
        // Python's `('password', 'x')`.
        Link::Comma => {
            let is_tuple = text.before(label.start(text)) == b'(' && is_quoted;
            is_tuple.then(|| argument(text, start))
        }
        Link::Tag => {
            let end = text.skip(start, |byte| byte != b'<');
            text.from(end).starts_with(b"</").then_some(start..end)
        }
    }
}

/// After a word that is no secret's name: `Basic dXNlcjpwdw==`, and curl's `-u user:password`.
pub fn after_keyword(text: &Unescaped, label: &Label) -> Option<Range<usize>> {
    let (name, start) = (&text[label.name.clone()], label.value);
    if !matches!(
        (name, label.link),
        (b"Basic" | b"-u" | b"--user", Link::Space)
    ) {
        return None;
    }
    let start = start + usize::from(is_quote(text.at(start)));
    let word = values::first_word(text, start);
    if name == b"Basic" {
        let is_encoded = word.len() >= 8
            && word.iter().all(|byte| words::is_base64_byte(*byte))
            && word[1..].iter().any(u8::is_ascii_uppercase);
        return is_encoded.then(|| values::word(text, start));
    }
    let colon = word.iter().position(|byte| *byte == b':')?;
    let is_group_id = word[colon + 1..].iter().all(u8::is_ascii_digit);
    (!is_group_id).then(|| values::word(text, start + colon + 1))
}

fn argument(text: &Unescaped, start: usize) -> Range<usize> {
    values::enclosed(text, start).unwrap_or_else(|| values::word(text, start))
}

fn assigned(text: &Unescaped, label: &Label, kind: Kind) -> Range<usize> {
    let start = label.value;
    let has_spaces = is_space(text.before(start));
    match kind {
        Kind::Authorization => authorization(text, start),
        Kind::Cookie => values::parameters(text, start),
        _ if has_spaces && label.place(text) == Place::LineStart => {
            values::rest_of_line(text, start)
        }
        _ if text.before(label.name.start) == b';' => values::up_to_semicolon(text, start),
        _ => values::option(text, start),
    }
}

fn after_colon(
    text: &Unescaped,
    label: &Label,
    kind: Kind,
    is_in_brackets: bool,
) -> Option<Range<usize>> {
    let start = label.value;
    if label.is_quoted {
        return Some(values::word(text, start));
    }
    if is_in_brackets {
        return Some(values::go_field(text, start));
    }
    // An image's tag, a host's port, a scheme, or a part of `system:serviceaccount:a:b`.
    let is_in_name = label.place(text) == Place::Path
        || text.before(label.name.start) == b':'
        || text.from(start).starts_with(b"//")
        || (2..=5).contains(&(text.peek(start, |byte| byte.is_ascii_digit()) - start))
            && matches!(
                text.at(text.peek(start, |byte| byte.is_ascii_digit())),
                0 | b' ' | b':' | b'/' | b'"'
            );
    match kind {
        Kind::Password => Some(values::word(text, start)),
        _ if is_in_name => None,
        _ => Some(unquoted(text, start, kind)),
    }
}

fn after_spaced_colon(
    text: &Unescaped,
    label: &Label,
    kind: Kind,
    is_in_brackets: bool,
) -> Option<Range<usize>> {
    let (start, place) = (label.value, label.place(text));
    let is_field = matches!(place, Place::LineStart | Place::Field);
    let line_end = text.peek(start, |byte| b"|>+-\r".contains(&byte));
    if text.at(line_end) == b'\n' {
        let name = label.start(text);
        let indent = match place {
            Place::LineStart => name - text.skip_back(name, |byte| byte != b'\n'),
            _ => 0,
        };
        return (is_field || line_end > start).then(|| values::block(text, line_end, indent));
    }
    if (place != Place::Path || label.is_quoted)
        && let Some(value) = values::enclosed(text, start)
    {
        return Some(value);
    }
    let word = values::first_word(text, start);
    let goes_on = matches!(text.at(start + word.len()), b' ' | b':');
    // In `{Password: Host:db}` the password is empty.
    let is_next_field = is_in_brackets
        && text.at(label.name.start).is_ascii_uppercase()
        && text.at(start).is_ascii_uppercase()
        && text.at(text.peek(start, |byte| byte.is_ascii_alphabetic())) == b':';
    let is_value = match (place, kind) {
        _ if is_next_field || (label.is_quoted && !is_field) => false,
        (Place::Path, Kind::Password) => !words::is_plain(word) && !words::is_prose(word),
        (Place::Path, _) => false,
        (Place::LineStart, Kind::Password) => true,
        (_, Kind::Password) if !goes_on && Kind::of(word).is_some() => true,
        (_, Kind::Authorization) if words::is_scheme(word) => true,
        (Place::Sentence, Kind::Token) if goes_on && words::is_plain(word) => false,
        _ => !words::is_prose(word),
    };
    let is_whole_line =
        place == Place::LineStart || label.start(text) == 0 && text.contains(&b'\n');
    is_value.then(|| match kind {
        Kind::Password | Kind::Token if is_whole_line => values::rest_of_line(text, start),
        Kind::Password if is_in_brackets && is_field => values::go_field(text, start),
        _ => unquoted(text, start, kind),
    })
}

fn after_space(text: &Unescaped, label: &Label, kind: Kind) -> Option<Range<usize>> {
    let (name, start) = (&text[label.name.clone()], label.value);
    if label.is_quoted || label.place(text) == Place::Path {
        return None;
    }
    // iscsiadm's `-n node.session.auth.password -v x`.
    let mut flags = ["-v ", "--value ", "--value="].into_iter();
    if let Some(flag) = flags.find(|flag| text.from(start).starts_with(flag.as_bytes())) {
        return Some(argument(text, start + flag.len()));
    }
    let is_quoted = is_quote(text.at(start));
    let word = values::first_word(text, start + usize::from(is_quoted));
    let is_value = match text.from(start) {
        [b'{', ..] | [b'&', b'{', ..] | [b'm', b'a', b'p', b'[', ..] => true,
        // Go's `%v` of a variable: `{DB_PASSWORD x nil}`.
        _ if text.before(label.name.start) == b'{' => !name.iter().any(u8::is_ascii_lowercase),
        _ if name == b"Bearer" => !words::is_prose(word) && !word.ends_with(b"="),
        _ if words::is_among(name, &["password", "passphrase", "bearer"]) => {
            is_quoted || (word.iter().any(u8::is_ascii_digit) && !words::is_prose(word))
        }
        // A Secret and a volume have names, but none that looks like this.
        _ => {
            kind != Kind::Doubtful
                && words::is_random(word)
                && word.iter().any(u8::is_ascii_uppercase)
        }
    };
    let is_challenge = word.starts_with(b"realm=") || word.starts_with(b"error=");
    (is_value && !is_challenge).then(|| argument(text, start))
}

fn unquoted(text: &Unescaped, start: usize, kind: Kind) -> Range<usize> {
    let word = values::first_word(text, start);
    match kind {
        Kind::Authorization => authorization(text, start),
        Kind::Cookie => values::parameters(text, start),
        _ if words::is_scheme(word) => authorization(text, start),
        _ => values::word(text, start),
    }
}

/// A known scheme stays. Any other first word may be a scheme, or the secret itself.
fn authorization(text: &Unescaped, start: usize) -> Range<usize> {
    let first = values::first_word(text, start);
    let second = start + first.len() + 1;
    let may_be_scheme = first
        .iter()
        .all(|byte| byte.is_ascii_alphabetic() || *byte == b'-');
    if text.before(second) != b' ' {
        values::option(text, start)
    } else if words::is_scheme(first) {
        values::mask(text, second)
            .or_else(|| values::enclosed(text, second))
            .unwrap_or_else(|| values::parameters(text, second))
    } else if may_be_scheme {
        start..values::parameters(text, second).end
    } else {
        values::option(text, start)
    }
}
