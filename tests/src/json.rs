//! Looking into podhold's JSON by example.
//!
//! A check that something is absent also passes when its key is misspelt, or when podhold no
//! longer writes that key. So every such check here panics unless the key is a real one.

use serde_json::Value;

use crate::schema;

/// Fields outside records that are left out when they have no value.
const OPTIONAL_FIELDS: [&str; 7] = [
    "culprit",
    "elapsed_ns",
    "gate",
    "name_guessed",
    "never_started",
    "reason",
    "started_at",
];
/// What lists other than those of records are asked about, even when they are empty.
const OTHER_FIELDS: [&str; 4] = ["findings", "parent", "state", "uid"];

/// Queries whose argument is a pattern: JSON that holds only what matters to the test.
pub trait Json {
    /// Whether this has everything in `pattern`. An object may have more fields, and a list more
    /// items in any order, except that `[]` means an empty list. `null` also matches an absent
    /// field, and panics unless podhold is known to leave that field out.
    fn matches(&self, pattern: &Value) -> bool;

    /// Panics unless this matches `pattern`.
    fn assert_matches(&self, pattern: Value);

    /// This object's field `name`, which may be null. Panics if it is absent.
    fn field(&self, name: &str) -> &Value;

    /// The items of this list. Panics if it is anything else.
    fn items(&self) -> &[Value];

    /// The items of this list that match `pattern`.
    fn all(&self, pattern: Value) -> Vec<&Value>;

    /// The item of this list that matches `pattern`. Panics unless there is exactly one.
    fn only(&self, pattern: Value) -> &Value;

    /// Panics if any item of this list matches `pattern`, or if none could.
    fn assert_none(&self, pattern: Value);

    /// This string. Panics if it is anything else.
    fn text(&self) -> &str;

    /// This whole number. Panics if it is anything else.
    fn number(&self) -> u64;
}

impl Json for Value {
    fn matches(&self, pattern: &Value) -> bool {
        match (self, pattern) {
            (Value::Object(fields), Value::Object(wanted)) => {
                wanted.iter().all(|(name, wanted)| match fields.get(name) {
                    Some(field) => field.matches(wanted),
                    None if wanted.is_null() => {
                        assert!(is_optional(name), "no field {name:?} in {self:#}");
                        true
                    }
                    None => false,
                })
            }
            (Value::Array(items), Value::Array(wanted)) if !wanted.is_empty() => wanted
                .iter()
                .all(|wanted| items.iter().any(|item| item.matches(wanted))),
            _ => self == pattern,
        }
    }

    #[track_caller]
    fn assert_matches(&self, pattern: Value) {
        assert!(self.matches(&pattern), "expected {pattern}\nin {self:#}");
    }

    #[track_caller]
    fn field(&self, name: &str) -> &Value {
        match self.get(name) {
            Some(field) => field,
            None => panic!("no field {name:?} in {self:#}"),
        }
    }

    #[track_caller]
    fn items(&self) -> &[Value] {
        match self {
            Value::Array(items) => items,
            other => panic!("expected a list, found {other:#}"),
        }
    }

    #[track_caller]
    fn all(&self, pattern: Value) -> Vec<&Value> {
        let items = self.items().iter();
        items.filter(|item| item.matches(&pattern)).collect()
    }

    #[track_caller]
    fn only(&self, pattern: Value) -> &Value {
        match self.all(pattern.clone())[..] {
            [item] => item,
            ref found => panic!(
                "expected one {pattern}, found {} in\n{}",
                found.len(),
                listing(self.items())
            ),
        }
    }

    #[track_caller]
    fn assert_none(&self, pattern: Value) {
        assert_could_match(&Vec::from_iter(self.items()), &pattern);
        let found = Value::from_iter(self.all(pattern.clone()).into_iter().cloned());
        assert!(
            found.items().is_empty(),
            "expected no {pattern}, found {found:#}"
        );
    }

    #[track_caller]
    fn text(&self) -> &str {
        self.as_str().expect("a string")
    }

    #[track_caller]
    fn number(&self) -> u64 {
        self.as_u64().expect("a whole number")
    }
}

/// Records have fields by their type, and the schema says which.
fn is_optional(name: &str) -> bool {
    OPTIONAL_FIELDS.contains(&name) || schema::has_field(name)
}

/// Panics if `pattern` has a key, a type or a cause that none of `candidates` could have.
#[track_caller]
fn assert_could_match(candidates: &[&Value], pattern: &Value) {
    if let Value::Array(wanted) = pattern {
        let lists = candidates.iter().filter_map(|list| list.as_array());
        let items = Vec::from_iter(lists.flatten());
        for wanted in wanted {
            assert_could_match(&items, wanted);
        }
    }
    for (name, wanted) in pattern.as_object().into_iter().flatten() {
        let fields = Vec::from_iter(candidates.iter().filter_map(|item| item.get(name)));
        let is_real = if !fields.is_empty() {
            true
        } else if candidates.iter().all(|item| item.get("schema").is_some()) {
            is_optional(name) || OTHER_FIELDS.contains(&name.as_str())
        } else {
            OPTIONAL_FIELDS.contains(&name.as_str())
        };
        assert!(is_real, "no field {name:?} in any of {candidates:#?}");
        if let ("type" | "cause", Some(word)) = (name.as_str(), wanted.as_str()) {
            assert!(schema::has_value(word), "there is no {name} {word:?}");
        }
        assert_could_match(&fields, wanted);
    }
}

/// The last few values, one a line, for a failure message.
pub(crate) fn listing(values: &[Value]) -> String {
    const MOST: usize = 60;
    let shown = &values[values.len().saturating_sub(MOST)..];
    let lines: Vec<_> = shown.iter().map(Value::to_string).collect();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use std::panic::{UnwindSafe, catch_unwind};

    use serde_json::json;

    use super::*;

    #[track_caller]
    fn assert_fails(check: impl FnOnce() + UnwindSafe) {
        assert!(catch_unwind(check).is_err(), "it passed");
    }

    #[test]
    fn absence_is_shown_only_for_a_real_key() {
        let findings = json!([{"cause": "held", "holders": [{"pid": 7}]}]);
        let records = json!([{"schema": 1, "type": "start"}]);
        findings.assert_none(json!({"cause": "finalizer"}));
        findings.assert_none(json!({"holders": [{"pid": 8}]}));
        records.assert_none(json!({"type": "finding", "blocking": true}));
        json!([]).assert_none(json!({"cause": "held"}));

        assert_fails(|| findings.assert_none(json!({"cause": "held"})));
        assert_fails(|| findings.assert_none(json!({"couse": "held"})));
        assert_fails(|| findings.assert_none(json!({"cause": "helt"})));
        assert_fails(|| findings.assert_none(json!({"blocking": true})));
        assert_fails(|| findings.assert_none(json!({"holders": [{"pit": 7}]})));
        assert_fails(|| records.assert_none(json!({"pod_id": "a"})));
        assert_fails(|| json!([]).assert_none(json!({"couse": "held"})));
        assert_fails(|| json!({})["findings"].assert_none(json!({"cause": "held"})));
    }

    #[test]
    fn null_and_the_empty_list_match_no_misspelt_key() {
        let verdict = json!({"phase": null, "findings": []});
        verdict.assert_matches(json!({"phase": null, "findings": [], "name_guessed": null}));

        assert_fails(|| verdict.assert_matches(json!({"fase": null})));
        assert_fails(|| verdict.assert_matches(json!({"finding": []})));
        assert_fails(|| verdict.assert_matches(json!({"phase": []})));
        assert_fails(|| drop(verdict.field("fase").clone()));
    }
}
