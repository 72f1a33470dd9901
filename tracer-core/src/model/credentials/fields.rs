//! Secrets that are known by their names: the fields of JSON, YAML, Go and protobuf, and
//! headers, options and flags.

use std::ops::Range;

use super::escapes::Unescaped;
use super::label::{Label, Link};
use super::names::{Kind, is_name_byte};
use super::values::is_quote;
use super::{secret, words};

/// How far apart the two halves of `name: DB_PASSWORD, value: x` may be.
const PAIR_DISTANCE: usize = 200;

/// The half of a name/value pair that has been read, and that waits for the other.
enum Half {
    Name { at: usize, is_secret: bool },
    Value(Label),
}

struct Reader<'a> {
    text: &'a Unescaped<'a>,
    /// How many brackets are open.
    depth: usize,
    half: Option<Half>,
    /// The text has a Secret object, so its `data` is one too.
    has_secret_object: bool,
}

pub fn find(text: &Unescaped) -> Vec<Range<usize>> {
    let mut reader = Reader {
        text,
        depth: 0,
        half: None,
        has_secret_object: has_secret_object(text),
    };
    let (mut secrets, mut latest, mut at) = (Vec::new(), 0..0, 0);
    while at < text.len() {
        let end = text.skip(at, is_name_byte);
        if end == at {
            reader.pass(text[at]);
        } else if at >= latest.end
            && let Some(secret) = reader.after_name(at..end).filter(|it| !it.is_empty())
        {
            secrets.push(secret.clone());
            latest = secret;
        }
        at = end.max(at + 1);
        if latest.contains(&at) {
            // Its last word may have been the name of the next one, as in `auth: password: x`.
            latest.end = text.skip_back(latest.end, is_name_byte).max(at);
            at = latest.end;
        }
    }
    secrets
}

fn has_secret_object(text: &Unescaped) -> bool {
    let mentions = (0..text.len()).filter(|at| text[*at] == b'S');
    let mut mentions = mentions.filter(|at| text.from(*at).starts_with(b"Secret"));
    mentions.any(|at| {
        let before = &text[..text.skip_back(at, |byte| b"\": ".contains(&byte))];
        before.ends_with(b"kind") || before.ends_with(b"Kind") || text.at(at + 6) == b'{'
    })
}

impl Reader<'_> {
    fn pass(&mut self, byte: u8) {
        match byte {
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => return,
        }
        self.half = None;
    }

    fn after_name(&mut self, name: Range<usize>) -> Option<Range<usize>> {
        let text = self.text;
        let label = Label::read(text, name)?;
        let name = &text[label.name.clone()];
        let is = |known: &[&str]| label.is_assignment() && words::is_among(name, known);
        if is(&["value", "values"]) {
            return self.pair_value(label);
        }
        if is(&["name", "key"])
            && let Some(secret) = self.pair_name(&label)
        {
            return Some(secret);
        }
        let is_in_query = matches!(text.before(label.name.start), b'?' | b'&');
        let is_secret_here = (self.has_secret_object && is(&["data"]))
            || (is_in_query && is(&["code"]))
            || (is(&["key"]) && self.is_secret_key(&label));
        let kind = is_secret_here.then_some(Kind::Token).or(Kind::of(name));
        match kind {
            Some(kind) => secret::value(text, &label, kind, self.depth > 0),
            None => secret::after_keyword(text, &label),
        }
    }

    /// A bare `key` is mostly that of a label, a taint or a map's entry.
    fn is_secret_key(&self, label: &Label) -> bool {
        const SORTS: [&str; 6] = [
            "api",
            "access",
            "secret",
            "private",
            "account",
            "encryption",
        ];
        const NEIGHBOURS: [&str; 4] = ["value", "values", "operator", "effect"];
        let text = self.text;
        let start = label.value + usize::from(is_quote(text.at(label.value)));
        let end = text.peek(start, words::is_base64_byte);
        let next = text.peek(end, |byte| !byte.is_ascii_alphabetic());
        let value = &text[start..end];
        let is_like_secret = value.len() >= 6
            && value.iter().any(u8::is_ascii_digit)
            && value.iter().all(u8::is_ascii_alphanumeric)
            && !matches!(text.at(end), b'.' | b':');
        label.link != Link::Equals
            && is_like_secret
            && !words::is_among(&text[next..text.peek(next, is_name_byte)], &NEIGHBOURS)
            || words::is_among(label.word_before(text), &SORTS)
    }

    /// Returns the value if that came first.
    fn pair_name(&mut self, label: &Label) -> Option<Range<usize>> {
        let text = self.text;
        let start = label.value + usize::from(is_quote(text.at(label.value)));
        let end = text.peek(start, |byte| is_name_byte(byte) || byte == b'/');
        let is_secret = Kind::of(&text[start..end]).is_some_and(|kind| kind != Kind::Doubtful);
        match self.half.take() {
            Some(Half::Value(value)) if self.depth > 0 => {
                is_secret.then(|| secret::value(text, &value, Kind::Password, true))?
            }
            _ => {
                self.half = Some(Half::Name { at: end, is_secret });
                None
            }
        }
    }

    fn pair_value(&mut self, label: Label) -> Option<Range<usize>> {
        match self.half.take() {
            Some(Half::Name { at, is_secret }) if label.name.start <= at + PAIR_DISTANCE => {
                is_secret
                    .then(|| secret::value(self.text, &label, Kind::Password, self.depth > 0))?
            }
            _ => {
                self.half = Some(Half::Value(label));
                None
            }
        }
    }
}
