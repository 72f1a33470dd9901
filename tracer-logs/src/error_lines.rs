//! Error lines that name a pod or a container, whether or not a table knows their wording.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use tracer_core::model::PodUid;
use tracer_core::node::observation::Operation;

use super::fact::{self, About};
use super::operations::{When, keep_ends, keep_latest};
use super::record::{Format, Record};
use super::scan;

/// Twice the pods of a full node, with two errors each.
const MOST_LINES: usize = 512;
/// A line about a volume has the claim's UID besides the pod's.
const MOST_UIDS: usize = 3;
/// So much of a message's start tells it from others.
const WORDING: usize = 32;

#[derive(Clone, Debug)]
pub struct Repeats {
    pub about: About,
    /// The latest, as it was logged.
    pub text: String,
    pub count: u32,
    pub last: When,
    /// The operation that the latest is a failure of, if a table knows it.
    pub failed: Option<(Operation, About)>,
}

#[derive(Clone, Debug, Default)]
pub struct ErrorLines {
    hasher: RandomState,
    pub lines: HashMap<u64, Repeats>,
    /// The latest line at the time that older ones had to be forgotten.
    pub overflowed: Option<When>,
}

impl ErrorLines {
    pub fn read(&mut self, record: &Record, failed: Option<&(Operation, About)>, when: When) {
        if !is_error(record) {
            return;
        }
        for about in subjects(&record.text) {
            let name = about.pod.as_ref().map(|pod| (&pod.namespace, &pod.name));
            let wording = scan::head(&record.text, WORDING);
            let key = self
                .hasher
                .hash_one((&about.uid, &about.container, name, wording));
            let repeats = self.lines.entry(key).or_insert_with(|| Repeats {
                about,
                text: String::new(),
                count: 0,
                last: when,
                failed: None,
            });
            repeats.failed = failed.cloned();
            (repeats.count, repeats.last) = (repeats.count.saturating_add(1), when);
            keep_ends(&record.text, &mut repeats.text);
        }
        if self.lines.len() > MOST_LINES {
            keep_latest(&mut self.lines, MOST_LINES / 2, |it| it.last.position);
            self.overflowed = Some(when);
        }
    }
}

/// kubelet logs many of its failures at the level of information.
fn is_error(Record { header, text }: &Record) -> bool {
    match header.format {
        Format::Klog => header.is_complaint || scan::find(text, " err=").is_some(),
        Format::Logrus => !text.starts_with("level=info") && !text.starts_with("level=debug"),
        Format::Bare => false,
    }
}

/// By the line's own fields if it has those, and otherwise by the ids anywhere in its text.
fn subjects(text: &str) -> Vec<About> {
    let mut named = About::default();
    let fields = scan::field_string(text).map_or(text, |(_, fields)| fields);
    for (key, value) in scan::fields(fields) {
        match key {
            "pod" => named.pod = About::named(value.raw).pod,
            "podUID" | "podID" => named.uid = fact::uid(value.raw),
            _ => {}
        }
    }
    if named.uid.is_some() {
        return vec![named];
    }
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    let mut found = Vec::new();
    for word in words.filter(|word| word.len() >= 32) {
        let about = match word.len() {
            64 => About::container(word),
            32 => About::uid(word),
            _ => About::uid(uuid_in(word).unwrap_or_default()),
        };
        let is_id =
            about.container.is_some() || about.uid.as_ref().is_some_and(PodUid::is_generated);
        if is_id && !found.contains(&about) && found.len() < MOST_UIDS {
            found.push(about);
        }
    }
    found.extend(named.pod.is_some().then_some(named));
    found
}

/// As in `pod<uid>` or `<uid>-data`.
fn uuid_in(word: &str) -> Option<&str> {
    let mut candidates = word
        .match_indices('-')
        .filter_map(|(at, _)| word.get(at.checked_sub(8)?..at + 28));
    candidates.find(|it| fact::uid(it).is_some_and(|uid| uid.is_uuid()))
}

/// The sentence and the error, without the fields that only name things.
pub fn message(text: &str) -> String {
    let (sentence, fields) = scan::field_string(text).unwrap_or(("", text));
    let said = scan::fields(fields).filter(|(key, _)| matches!(*key, "msg" | "err" | "error"));
    let mut parts = Vec::from_iter((!sentence.is_empty()).then(|| scan::unescape(sentence)));
    parts.extend(said.map(|(_, value)| value.text()));
    let is_structured =
        !sentence.is_empty() || text.starts_with("level=") || text.starts_with("msg=");
    if is_structured {
        parts.join(": ")
    } else {
        text.to_owned()
    }
}
