//! The words that a pod's bundle may show, and the placeholders of all others.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};
use tracer_core::node::os::Os;

use super::standard_words::is_standard;
use super::words::{Kind, SHORTEST_ID, phrases, placeholder, words};

/// Where a text comes from. That decides which of its words may be shown without being on the list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A field of the pod or of its culprit: all of them.
    Own,
    /// podhold's verdict, which can name a neighbour: all that are not known to be another pod's.
    Verdict,
    /// A log or an earlier finding, which can also name a pod that has gone: as for a verdict,
    /// but no name, and no path other than the pod's own.
    Log,
    /// Anything else on the node: none.
    Node,
}

pub struct AllowList {
    os: Os,
    allowed: HashSet<String>,
    /// The words that other pods are known to use.
    foreign: HashSet<String>,
    placeholders: RefCell<HashMap<String, String>>,
}

struct Judged<'a> {
    /// What stands between it and the word before.
    gap: &'a str,
    text: &'a str,
    kind: Kind,
    is_shown: bool,
}

impl AllowList {
    pub fn new(os: Os) -> Self {
        Self {
            os,
            allowed: HashSet::new(),
            foreign: HashSet::new(),
            placeholders: RefCell::default(),
        }
    }

    /// The same for every spelling of a word.
    fn key<'a>(&self, word: &'a str) -> Cow<'a, str> {
        match self.os {
            Os::Windows => word.to_lowercase().replace('_', "-").into(),
            Os::Linux if word.contains('_') => word.replace('_', "-").into(),
            Os::Linux => word.into(),
        }
    }

    /// With the short forms of an id.
    fn keys(&self, word: &str, kind: Kind) -> impl Iterator<Item = String> + use<> {
        let short = [SHORTEST_ID, SHORTEST_ID + 1].map(|length| word.get(..length));
        let short = short.into_iter().flatten().filter(|_| kind == Kind::Id);
        let keys = short.chain([word]).map(|it| self.key(it).into_owned());
        Vec::from_iter(keys).into_iter()
    }

    fn is_allowed(&self, word: &str) -> bool {
        let key = self.key(word);
        self.allowed.contains(&*key) || is_standard(&key)
    }

    /// Also if only a part of it is, or it follows an escape such as `\n` or `%2F`.
    fn is_foreign(&self, word: &str, gap: &str) -> bool {
        let escape = match gap.chars().last() {
            Some('\\') => 1,
            Some('%') => 2,
            _ => 0,
        };
        let mut parts = [word]
            .into_iter()
            .chain(word.get(escape..))
            .chain(word.split('-'));
        parts.any(|part| self.foreign.contains(&*self.key(part)) && !self.is_allowed(part))
    }

    pub fn note_foreign(&mut self, text: &str) {
        for word in words(text) {
            self.foreign.extend(self.keys(&text[word.range], word.kind));
        }
    }

    /// Even if it is known as another pod's.
    pub fn allow_uid(&mut self, uid: &str) {
        self.allowed.insert(self.key(uid).into_owned());
    }

    /// Puts the words on the list that a text of this origin may show.
    pub fn allow(&mut self, text: &str, origin: Origin) {
        for word in self.judge(text, origin).0 {
            if word.is_shown {
                self.allowed.extend(self.keys(word.text, word.kind));
            }
        }
    }

    /// kubelet stages a volume under the hash of its handle, so the two have to be replaced alike.
    pub fn note_volume_handle(&mut self, handle: &str) {
        let hash = |text: &str| format!("{:x}", Sha256::digest(text));
        let replaced = hash(&self.rewrite(handle, Origin::Node));
        self.placeholders.get_mut().insert(hash(handle), replaced);
    }

    /// One word always gets the same placeholder, so paths and names still match each other.
    pub fn rewrite(&self, text: &str, origin: Origin) -> String {
        self.replace(text, origin, |word, kind| {
            let mut placeholders = self.placeholders.borrow_mut();
            let number = placeholders.len() + 1;
            let placeholder = placeholders
                .entry(self.key(word).into_owned())
                .or_insert_with(|| placeholder(word, kind, number));
            if word.contains('_') {
                return placeholder.replace('-', "_");
            }
            placeholder.clone()
        })
    }

    /// The same for a text and for its rewritten form.
    pub fn outline(&self, text: &str) -> String {
        self.replace(text, Origin::Node, |_, _| "?".to_owned())
    }

    fn replace(&self, text: &str, origin: Origin, hide: impl Fn(&str, Kind) -> String) -> String {
        let (words, end) = self.judge(text, origin);
        let mut replaced = String::with_capacity(text.len());
        for word in words {
            replaced.push_str(word.gap);
            if word.is_shown {
                replaced.push_str(word.text);
            } else {
                replaced.push_str(&hide(word.text, word.kind));
            }
        }
        replaced + end
    }

    /// The words of a text, and what follows the last.
    fn judge<'a>(&self, text: &'a str, origin: Origin) -> (Vec<Judged<'a>>, &'a str) {
        let (mut judged, mut start, mut end) = (Vec::<Judged>::new(), 0, 0);
        for phrase in phrases(text) {
            let words = words(phrase);
            let ids = words.iter().filter(|word| word.kind != Kind::Plain);
            let mut ids = ids.map(|word| (&phrase[word.range.clone()], word.kind));
            let is_of_other_pod = ids.clone().any(|(id, kind)| {
                kind == Kind::Uid
                    && !self.is_allowed(id)
                    && (origin != Origin::Own || self.is_foreign(id, ""))
            });
            let is_path = phrase.contains('/')
                || (self.os == Os::Windows && phrase.trim_matches(['\\', '"']).contains('\\'));
            let is_other_path = is_path && !ids.any(|(id, _)| self.is_allowed(id));
            for word in words {
                let gap = &text[end..start + word.range.start];
                end = start + word.range.end;
                let (text, kind) = (&phrase[word.range], word.kind);
                let is_name = || {
                    judged
                        .last()
                        .is_some_and(|key| is_key_of_name(key.text, gap))
                };
                let passes = || match origin {
                    Origin::Own => true,
                    Origin::Verdict => !self.is_foreign(text, gap),
                    Origin::Log => !self.is_foreign(text, gap) && !is_other_path && !is_name(),
                    Origin::Node => false,
                };
                let is_shown = self.is_allowed(text) || (!is_of_other_pod && passes());
                judged.push(Judged {
                    gap,
                    text,
                    kind,
                    is_shown,
                });
            }
            start += phrase.len();
        }
        (judged, &text[end..])
    }
}

/// As in `podName="web-0"`, `"namespace":"shop"`, `Name:web-0` and `pod "web-0"`.
fn is_key_of_name(key: &str, gap: &str) -> bool {
    const KEYS: [&str; 5] = ["name", "namespace", "pod", "podName", "podNamespace"];
    KEYS.iter().any(|known| known.eq_ignore_ascii_case(key))
        && matches!(
            gap.replace(['\\', '"'], "").as_str(),
            "=" | ":" | ": " | " "
        )
        && (gap.ends_with('"') || !gap.ends_with(' '))
}
