//! Splits a text into words, in such a way that a name gives the same words wherever it stands:
//! by itself, in a path, in a cgroup's name or in a log line.

use std::ops::Range;

use tracer_core::model::ELISION;

const UUID_LENGTH: usize = 36;
const STATIC_POD_UID_LENGTH: usize = 32;
/// Runtimes shorten a container's id to this, or to one digit more.
pub const SHORTEST_ID: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// A UUID, with dashes or with systemd's underscores, or a static pod's UID.
    Uid,
    /// Any other long hexadecimal number, such as a container's id.
    Id,
}

#[derive(Clone, Debug)]
pub struct Word {
    pub range: Range<usize>,
    pub kind: Kind,
}

/// Splits a text into phrases: a path, a `namespace/name` or a single word. Together they are the text.
pub fn phrases(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|it: char| it.is_whitespace() || "\"'`,;=[]{}<>".contains(it))
}

pub fn words(text: &str) -> Vec<Word> {
    let mut words = Vec::new();
    let mut push = |range: Range<usize>, kind| {
        let word = text[range.clone()].trim_start_matches('-');
        let start = range.end - word.len();
        let range = start..start + word.trim_end_matches('-').len();
        words.extend((!range.is_empty()).then_some(Word { range, kind }));
    };
    let (mut start, mut at) = (0, 0);
    while let Some(next) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        // A pod's cgroup is `pod` and the UID, with nothing between them.
        let may_begin_id =
            !before.ends_with(|it: char| it.is_ascii_alphanumeric()) || before.ends_with("pod");
        if let Some((length, kind)) = may_begin_id.then(|| id_at(rest.as_bytes())).flatten() {
            push(start..at, Kind::Plain);
            push(at..at + length, kind);
            at += length;
            start = at;
            continue;
        }
        let is_digit = |it: char| it.is_ascii_digit();
        let is_in_word = match next {
            // An address is one word, so that its small numbers do not pass one by one.
            '.' => before.ends_with(is_digit) && rest[1..].starts_with(is_digit),
            '-' => true,
            _ if next.is_ascii() => next.is_ascii_alphanumeric(),
            _ => !rest.starts_with(ELISION),
        };
        if !is_in_word {
            push(start..at, Kind::Plain);
            start = at + next.len_utf8();
        }
        at += next.len_utf8();
    }
    push(start..at, Kind::Plain);
    words
}

fn id_at(bytes: &[u8]) -> Option<(usize, Kind)> {
    let fits_uuid = |(at, byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 => matches!(byte, b'-' | b'_'),
        _ => byte.is_ascii_hexdigit(),
    };
    let uuid = bytes.get(..UUID_LENGTH);
    let digits = bytes.iter().take_while(|it| it.is_ascii_hexdigit()).count();
    let (length, kind) = match digits {
        8 if uuid.is_some_and(|it| it.iter().enumerate().all(fits_uuid)) => {
            (UUID_LENGTH, Kind::Uid)
        }
        STATIC_POD_UID_LENGTH => (digits, Kind::Uid),
        SHORTEST_ID.. => (digits, Kind::Id),
        _ => return None,
    };
    let ends_there = !bytes.get(length).is_some_and(u8::is_ascii_alphanumeric);
    ends_there.then_some((length, kind))
}

/// What stands for a word. An id keeps its form, since kubelet's layout is recognised by that.
pub fn placeholder(word: &str, kind: Kind, number: usize) -> String {
    match kind {
        Kind::Plain => format!("other-{number}"),
        Kind::Uid if word.len() == UUID_LENGTH => {
            format!("{number:08x}-0000-0000-0000-000000000000")
        }
        Kind::Uid | Kind::Id => format!("{number:08x}{}", "0".repeat(word.len() - 8)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_word_wherever_it_stands() {
        const UID: &str = "9f00e058-808b-4fb4-b008-1854f8722feb";
        const STATIC: &str = "d41d8cd98f00b204e9800998ecf8427e";
        let sliced = UID.replace('-', "_");
        for (text, expected) in [
            (format!("shop_web-0_{UID}"), vec!["shop", "web-0", UID]),
            (format!("pod{STATIC}"), vec!["pod", STATIC]),
            (
                format!("kubepods-pod{sliced}.slice"),
                vec!["kubepods-pod", &sliced, "slice"],
            ),
            (format!("{UID}-data"), vec![UID, "data"]),
            ("10.0.0.7:/…/é.db".into(), vec!["10.0.0.7", "é", "db"]),
        ] {
            let found = words(&text).into_iter().map(|word| &text[word.range]);
            assert_eq!(Vec::from_iter(found), expected);
        }
    }
}
