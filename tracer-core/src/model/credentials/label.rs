//! A name, the punctuation that ties a value to it, and where in a sentence the two stand.

use std::ops::Range;

use super::escapes::Unescaped;
use super::names::is_name_byte;
use super::values::{is_quote, is_space};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// `name=value`, `name = value` or `name => value`.
    Equals,
    /// `name:value`, as in JSON and in Go's maps and structs.
    Colon,
    /// `name: value`, as in YAML and headers, but also between the links of an error's chain.
    SpacedColon,
    /// `name value`.
    Space,
    /// `"name", "value"`.
    Comma,
    /// `<name>value`.
    Tag,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Only indentation is between it and a line break.
    LineStart,
    /// At the start of the text, after punctuation, or after another field's value.
    Field,
    /// After a word.
    Sentence,
    /// It ends a path.
    Path,
}

#[derive(Clone)]
pub struct Label {
    pub name: Range<usize>,
    pub is_quoted: bool,
    pub link: Link,
    /// Where the value begins.
    pub value: usize,
}

impl Label {
    /// `None` if no value can follow the name.
    pub fn read(text: &Unescaped, name: Range<usize>) -> Option<Self> {
        let is_quoted = is_quote(text.at(name.end));
        let end = name.end + usize::from(is_quoted);
        let mark = text.peek(end, is_space);
        let spaced = |at| text.peek(at, is_space);
        let (link, value) = match (text.at(mark), text.at(mark + 1)) {
            (b'=', b'>') | (b':', b'=') if mark > end || is_quoted => {
                (Link::Equals, spaced(mark + 2))
            }
            (b'=', _) if mark > end => (Link::Equals, spaced(mark + 1)),
            (b'=', _) => (Link::Equals, mark + 1),
            (b':', next) if next.is_ascii_whitespace() => (Link::SpacedColon, spaced(mark + 1)),
            (b':', _) => (Link::Colon, mark + 1),
            (b',', _) if is_quoted => (Link::Comma, spaced(mark + 1)),
            (b'>', _) if text.before(name.start) == b'<' => (Link::Tag, mark + 1),
            _ if mark > end => (Link::Space, mark),
            _ => return None,
        };
        (value < text.len()).then_some(Self {
            name,
            is_quoted,
            link,
            value,
        })
    }

    pub fn is_assignment(&self) -> bool {
        matches!(self.link, Link::Equals | Link::Colon | Link::SpacedColon)
    }

    /// Where the name begins, with its quote.
    pub fn start(&self, text: &Unescaped) -> usize {
        self.name.start - usize::from(self.is_quoted && is_quote(text.before(self.name.start)))
    }

    /// It is empty unless only one space is between the two.
    pub fn word_before<'a>(&self, text: &'a Unescaped) -> &'a [u8] {
        let start = self.start(text);
        if text.before(start) != b' ' {
            return &[];
        }
        &text[text.skip_back(start - 1, is_name_byte)..start - 1]
    }

    pub fn place(&self, text: &Unescaped) -> Place {
        let start = self.start(text);
        if matches!(text.before(start), b'/' | b'\\' | b'~' | b'^' | b'#') {
            return Place::Path;
        }
        let indent = text.skip_back(start, |byte| is_space(byte) || byte == b'-');
        let word = text.skip_back(indent, is_name_byte);
        match text.before(indent) {
            b'\n' => Place::LineStart,
            _ if word == indent => Place::Field,
            _ if matches!(text.before(word), b':' | b'=') => Place::Field,
            _ if matches!(self.word_before(text), b"with" | b"using") => Place::Field,
            _ => Place::Sentence,
        }
    }
}
