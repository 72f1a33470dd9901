//! Checks records against `docs/record.schema.json`, with a validator that is not ours.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{Json, Running, skip};

const SCHEMA: &str = include_str!("../../docs/record.schema.json");
/// The system's own, which sees the system's packages.
const PYTHON: &str = "/usr/bin/python3";
const VALIDATE: &str = "
import json, sys, jsonschema
schemas, records = json.load(sys.stdin)
for schema in schemas:
    jsonschema.Draft202012Validator.check_schema(schema)
    for record in records:
        for error in jsonschema.Draft202012Validator(schema).iter_errors(record):
            print(error.message, 'in', json.dumps(record))
";

/// Whether any record, or any part of one, may have a field `name`.
pub(crate) fn has_field(name: &str) -> bool {
    static FIELDS: LazyLock<BTreeSet<String>> = LazyLock::new(|| schema_fields(&schema()));
    FIELDS.contains(name)
}

/// Whether the schema knows `word` as a value, such as a cause or a record's type.
pub(crate) fn has_value(word: &str) -> bool {
    static VALUES: LazyLock<BTreeSet<String>> = LazyLock::new(|| schema_values(&schema()));
    VALUES.contains(word)
}

/// The published schema of records.
pub fn schema() -> Value {
    serde_json::from_str(SCHEMA).expect("the schema is JSON")
}

/// The name of every field in a JSON Schema.
pub fn schema_fields(schema: &Value) -> BTreeSet<String> {
    let objects = under_keyword(schema, "properties").into_iter();
    let names = objects
        .filter_map(Value::as_object)
        .flat_map(|it| it.keys());
    names.cloned().collect()
}

/// Every value that a JSON Schema gives as known.
pub fn schema_values(schema: &Value) -> BTreeSet<String> {
    let lists = ["examples", "enum"].map(|keyword| under_keyword(schema, keyword));
    let listed = lists.into_iter().flatten().filter_map(Value::as_array);
    let values = listed.flatten().chain(under_keyword(schema, "const"));
    values.filter_map(Value::as_str).map(Into::into).collect()
}

fn under_keyword<'a>(schema: &'a Value, keyword: &str) -> Vec<&'a Value> {
    let fields = schema.as_object().into_iter().flat_map(|it| it.values());
    let parts = fields.chain(schema.as_array().into_iter().flatten());
    let deeper = parts.flat_map(|part| under_keyword(part, keyword));
    deeper.chain(schema.get(keyword)).collect()
}

/// Panics unless the list of `records` is valid, and has no field or value that the schema
/// leaves out.
#[track_caller]
pub fn assert_documented(records: &Value) {
    let found = Command::new(PYTHON)
        .args(["-c", "import jsonschema"])
        .output();
    if !found.is_ok_and(|output| output.status.success()) {
        skip!("it needs Python's jsonschema: `cargo xtask test` installs it");
    }
    assert!(!records.items().is_empty(), "there are no records");
    let schema = schema();
    let mut python = Command::new(PYTHON);
    let mut validator = Running::start(python.args(["-c", VALIDATE]).stdin(Stdio::piped()));
    let mut input = validator.child.stdin.take().expect("a pipe");
    write!(input, "{}", json!([[strict(&schema), schema], records])).expect("write to Python");
    drop(input);
    assert_eq!(validator.finish().exits(0).stdout, "");
}

/// The published schema lets later releases add things. This one does not.
fn strict(schema: &Value) -> Value {
    let mut strict = schema.clone();
    for kind in schema["properties"]["type"]["examples"].items() {
        let fields = &mut strict["$defs"][kind.text()]["properties"];
        for common in schema["properties"].as_object().expect("fields").keys() {
            fields[common] = true.into();
        }
    }
    close(&mut strict["$defs"]);
    close(&mut strict["properties"]["type"]);
    strict
}

fn close(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.values_mut().for_each(close);
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".into(), false.into());
    }
    if let Some(values) = keywords.remove("examples") {
        keywords.insert("enum".into(), values);
    }
}
