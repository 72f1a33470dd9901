//! Looking into podhold's JSON by example.

use serde_json::Value;

/// Queries whose argument is a pattern: JSON that holds only what matters to the test.
pub trait Json {
    /// Whether this has everything in `pattern`. An object may have more fields, and a list more
    /// items in any order, except that `[]` means none. `null` and `[]` also match an absent field.
    fn matches(&self, pattern: &Value) -> bool;

    /// Panics unless this matches `pattern`.
    fn assert_matches(&self, pattern: Value);

    /// The items of this list; none if it is absent.
    fn items(&self) -> &[Value];

    /// The items of this list that match `pattern`.
    fn all(&self, pattern: Value) -> Vec<&Value>;

    /// The item of this list that matches `pattern`. Panics unless there is exactly one.
    fn only(&self, pattern: Value) -> &Value;

    /// Panics if any item of this list matches `pattern`.
    fn assert_none(&self, pattern: Value);

    /// This string. Panics if it is anything else.
    fn text(&self) -> &str;

    /// This whole number. Panics if it is anything else.
    fn number(&self) -> u64;
}

impl Json for Value {
    fn matches(&self, pattern: &Value) -> bool {
        match pattern {
            Value::Object(fields) => {
                self.is_object() && fields.iter().all(|(name, field)| self[name].matches(field))
            }
            Value::Array(wanted) if wanted.is_empty() => self.is_null() || self == pattern,
            Value::Array(wanted) => wanted
                .iter()
                .all(|wanted| self.items().iter().any(|item| item.matches(wanted))),
            scalar => self == scalar,
        }
    }

    #[track_caller]
    fn assert_matches(&self, pattern: Value) {
        assert!(self.matches(&pattern), "expected {pattern}\nin {self:#}");
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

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

/// The last few values, one a line, for a failure message.
pub(crate) fn listing(values: &[Value]) -> String {
    const MOST: usize = 60;
    let shown = &values[values.len().saturating_sub(MOST)..];
    let lines: Vec<_> = shown.iter().map(Value::to_string).collect();
    lines.join("\n")
}
