//! A span's attributes, as they are gathered.

use std::fmt::Display;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};
use tracer_core::model::text::printable;

/// The longest path that Linux takes in one call.
const MAX_TEXT_BYTES: usize = 4096;

/// What is `None` or empty is left out.
#[derive(Default)]
pub struct Attributes(Vec<KeyValue>);

fn text(value: impl Display) -> Value {
    let mut text = printable(&value.to_string()).into_owned();
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    Value::StringValue(text)
}

impl Attributes {
    fn add(&mut self, key: &str, value: Option<Value>) -> &mut Self {
        self.0.extend(value.map(|value| KeyValue {
            key: key.to_owned(),
            value: Some(AnyValue { value: Some(value) }),
            ..KeyValue::default()
        }));
        self
    }

    /// Control characters are escaped.
    pub fn text(&mut self, key: &str, value: Option<impl Display>) -> &mut Self {
        let is_empty = |text: &Value| matches!(text, Value::StringValue(text) if text.is_empty());
        self.add(key, value.map(text).filter(|text| !is_empty(text)))
    }

    pub fn texts(&mut self, key: &str, values: impl IntoIterator<Item: Display>) -> &mut Self {
        let values = values.into_iter().map(text);
        let values: Vec<_> = values
            .map(|value| AnyValue { value: Some(value) })
            .collect();
        let list = (!values.is_empty()).then_some(ArrayValue { values });
        self.add(key, list.map(Value::ArrayValue))
    }

    pub fn number(&mut self, key: &str, value: Option<u64>) -> &mut Self {
        let value = value.map(|value| value.try_into().unwrap_or(i64::MAX));
        self.add(key, value.map(Value::IntValue))
    }

    pub fn flag(&mut self, key: &str, value: bool) -> &mut Self {
        self.add(key, Some(Value::BoolValue(value)))
    }

    pub fn flag_if(&mut self, key: &str, is_set: bool) -> &mut Self {
        self.add(key, is_set.then_some(Value::BoolValue(true)))
    }
}

impl From<Attributes> for Vec<KeyValue> {
    fn from(attributes: Attributes) -> Self {
        attributes.0
    }
}
