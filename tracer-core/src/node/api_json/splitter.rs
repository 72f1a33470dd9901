//! Cuts JSON that arrives in pieces into its objects. Checking them is left to their parser.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// The longest argument that Linux passes to a program. The rest of a longer string is dropped.
const LONGEST_STRING: usize = 128 << 10;
/// Beyond anything that an API server accepts.
const LARGEST_OBJECT: usize = 24 << 20;
/// A larger buffer is given back, so that a watch does not keep it for good.
const KEPT_CAPACITY: usize = 256 << 10;
/// A surrogate pair: `\ud83d\ude00`.
const LONGEST_ESCAPE: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// The objects are the `items` of a list.
    List,
    /// One object follows another, as in a watch.
    Sequence,
}

#[derive(Debug, thiserror::Error)]
#[error("it sent an object of more than {} MB", LARGEST_OBJECT >> 20)]
pub struct TooLarge;

#[derive(Deserialize)]
struct EmptyList<Metadata> {
    #[serde(default)]
    metadata: Metadata,
    /// What has no such field is not a list, and must not pass for an empty one.
    #[serde(rename = "items")]
    _items: IgnoredAny,
}

pub struct Splitter {
    /// How many brackets are open.
    depth: usize,
    /// The depth at which the objects are, while more of them can come.
    object_depth: Option<usize>,
    place: Place,
    string: Option<OpenString>,
    object: Vec<u8>,
    /// All but the objects. Of a list that has come whole, that is the list with no items.
    rest: Vec<u8>,
}

#[derive(PartialEq)]
enum Place {
    Outside,
    InObject,
    AfterObject,
}

struct OpenString {
    /// Where its opening quote is in the buffer.
    start: usize,
    is_after_backslash: bool,
}

impl Splitter {
    pub fn new(framing: Framing) -> Self {
        Self {
            depth: 0,
            object_depth: (framing == Framing::Sequence).then_some(0),
            place: Place::Outside,
            string: None,
            object: Vec::new(),
            rest: Vec::new(),
        }
    }

    /// Takes bytes off `input` up to the end of the next object, and returns that object.
    pub fn next_object(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, TooLarge> {
        if self.place == Place::AfterObject {
            self.place = Place::Outside;
            self.object.clear();
            self.object.shrink_to(KEPT_CAPACITY);
        }
        while let [byte, rest @ ..] = *input {
            if self.string.is_some() {
                self.continue_string(input);
            } else {
                *input = rest;
                self.take(*byte);
            }
            if self.object.len() + self.rest.len() > LARGEST_OBJECT {
                return Err(TooLarge);
            }
            if self.place == Place::AfterObject {
                return Ok(Some(&self.object));
            }
        }
        Ok(None)
    }

    /// The list's own metadata. It fails unless a list has come whole.
    pub fn finish_list<Metadata: Default + DeserializeOwned>(self) -> serde_json::Result<Metadata> {
        serde_json::from_slice(&self.rest).map(|list: EmptyList<Metadata>| list.metadata)
    }

    fn buffer(&mut self) -> &mut Vec<u8> {
        match self.place {
            Place::InObject => &mut self.object,
            Place::Outside | Place::AfterObject => &mut self.rest,
        }
    }

    fn take(&mut self, byte: u8) {
        let is_between_objects = self.object_depth == Some(self.depth);
        match byte {
            b' ' | b'\n' | b'\r' | b'\t' => return,
            b',' if is_between_objects => return,
            b'{' if is_between_objects => self.place = Place::InObject,
            b']' if is_between_objects => self.object_depth = None,
            b'[' if self.depth == 1 && self.rest.ends_with(b"\"items\":") => {
                self.object_depth = Some(2);
            }
            b'"' => {
                self.string = Some(OpenString {
                    start: self.buffer().len(),
                    is_after_backslash: false,
                });
            }
            _ => {}
        }
        self.buffer().push(byte);
        match byte {
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if self.place == Place::InObject && self.object_depth == Some(self.depth) {
            self.place = Place::AfterObject;
        }
    }

    fn continue_string(&mut self, input: &mut &[u8]) {
        let Some(mut string) = self.string.take() else {
            return;
        };
        let end = string.find_end(input);
        let (part, rest) = input.split_at(end.unwrap_or(input.len()));
        *input = rest.get(1..).unwrap_or_default();
        let buffer = self.buffer();
        let limit = string.start + LONGEST_STRING;
        buffer.extend_from_slice(&part[..part.len().min(limit - buffer.len())]);
        if end.is_none() {
            self.string = Some(string);
            return;
        }
        let is_cut = buffer.len() == limit;
        buffer.push(b'"');
        // The cut may have fallen within a character or an escape.
        for _ in 0..LONGEST_ESCAPE {
            if !is_cut || serde_json::from_slice::<String>(&buffer[string.start..]).is_ok() {
                break;
            }
            buffer.swap_remove(buffer.len() - 2);
        }
    }
}

impl OpenString {
    /// Its closing quote, if that is in `input`, which is not empty.
    fn find_end(&mut self, input: &[u8]) -> Option<usize> {
        let mut at = usize::from(self.is_after_backslash);
        while at < input.len() {
            match input[at] {
                b'"' => return Some(at),
                b'\\' => at += 2,
                _ => at += memchr::memchr2(b'"', b'\\', &input[at..]).unwrap_or(input.len() - at),
            }
        }
        self.is_after_backslash = at > input.len();
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    /// The objects, and the rest.
    fn split(framing: Framing, json: &[u8], piece: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
        let (mut splitter, mut objects) = (Splitter::new(framing), Vec::new());
        for mut piece in json.chunks(piece) {
            while let Some(object) = splitter.next_object(&mut piece).unwrap() {
                objects.push(object.to_vec());
            }
        }
        (objects, splitter.rest)
    }

    fn parsed(json: impl AsRef<[u8]>) -> Value {
        serde_json::from_slice(json.as_ref()).unwrap()
    }

    fn objects() -> impl Strategy<Value = Vec<Value>> {
        let text = r#"[\]\[{}",: \\aé\n]{0,6}"#;
        let value = text
            .prop_map(Value::from)
            .prop_recursive(3, 12, 3, |inner| {
                prop_oneof![
                    prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                    inner.prop_map(|value| json!({"items": value, "n": 1})),
                ]
            });
        prop::collection::vec(value.prop_map(|value| json!({"items": value})), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn a_list_is_its_items_and_the_rest(items in objects(), piece in 1..40_usize) {
            let list = |items: &[Value]| json!({"a": [{}], "items": items, "metadata": {"items": [{}]}});
            let (found, rest) = split(Framing::List, format!("{:#}", list(&items)).as_bytes(), piece);
            prop_assert_eq!(Vec::from_iter(found.iter().map(parsed)), items);
            prop_assert_eq!(parsed(&rest), list(&[]));
        }

        #[test]
        fn a_watch_is_its_events(events in objects(), piece in 1..40_usize) {
            let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
            let (found, _) = split(Framing::Sequence, lines.as_bytes(), piece);
            prop_assert_eq!(Vec::from_iter(found.iter().map(parsed)), events);
        }

        #[test]
        fn nonsense_is_no_cause_for_a_panic(text in r#"("items":|[\]\[{}",\\a]){0,30}"#) {
            split(Framing::List, text.as_bytes(), 3);
            split(Framing::Sequence, text.as_bytes(), 3);
        }
    }

    #[test]
    fn a_long_string_is_cut_between_characters() {
        for unit in ["x", "é", r"\\", r#"\""#, r"\ud83d\ude00"] {
            for shift in 0..unit.len() {
                let long = "x".repeat(LONGEST_STRING - 20 + shift) + &unit.repeat(100);
                let json = format!(r#"{{"a":"{long}","b":1}}"#);
                let (found, _) = split(Framing::Sequence, json.as_bytes(), 1000);
                assert!(found[0].len() < LONGEST_STRING + 20);
                assert_eq!(parsed(&found[0])["b"], 1);
            }
        }
    }

    #[test]
    fn an_endless_object_is_an_error() {
        let (mut splitter, field) = (Splitter::new(Framing::Sequence), "x".repeat(100_000));
        let piece = format!("{{\"{field}\":");
        assert!((0..300).any(|_| splitter.next_object(&mut piece.as_bytes()).is_err()));
    }
}
