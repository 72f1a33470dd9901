//! Generates `docs/record.schema.json` from the types that read a record.

use std::borrow::Cow;
use std::path::Path;
use std::{env, fs};

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::reader::Envelope;
use super::record::{CallRecord, FindingRecord, Loss, PhaseRecord, SCHEMA, Start, Teardown};
use super::{
    AccessMask, Errno, Fd, Gap, HandleValue, Name, Nanoseconds, NodePath, Pid, PodUid, VolumeType,
};

const REGENERATE: &str = "UPDATE_SCHEMA=1 cargo test -p tracer-core schema";

macro_rules! written_as {
    ($($type:ty),+ => $schema:tt) => {$(
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

written_as!(Errno, Gap, Name, NodePath, PodUid, VolumeType => {"type": "string"});
written_as!(AccessMask, Fd, HandleValue, Nanoseconds, Pid => {"type": "integer", "minimum": 0});

/// Takes out what is true only of the Rust types.
fn tidy(schema: &mut Schema) {
    if schema
        .remove("format")
        .is_some_and(|format| format == "date-time")
    {
        let rfc_3339_in_utc = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$";
        schema.insert("pattern".into(), rfc_3339_in_utc.into());
    }
    if !schema.get("default").is_some_and(Value::is_boolean) {
        schema.remove("default");
    }
    if let Some(Value::String(text)) = schema.remove("description")
        && !text.is_empty()
    {
        let text = text.replace('\n', " ").replace("`None`", "Null");
        schema.insert("description".into(), text.into());
    }
}

fn generate() -> Schema {
    let mut generator = SchemaSettings::draft2020_12().into_generator();
    let types = [
        ("start", Start::json_schema(&mut generator)),
        ("call", CallRecord::json_schema(&mut generator)),
        ("phase", PhaseRecord::json_schema(&mut generator)),
        ("finding", FindingRecord::json_schema(&mut generator)),
        ("teardown", Teardown::json_schema(&mut generator)),
        ("loss", Loss::json_schema(&mut generator)),
    ];
    let names = types.each_ref().map(|(name, _)| *name);
    let mut root = generator.into_root_schema_for::<Envelope>().to_value();
    root["title"] = "podhold record".into();
    root["properties"]["schema"] = json!({"const": SCHEMA});
    root["properties"]["type"]["examples"] = json!(names);
    root["allOf"] = json!(names.map(|name| json!({
        "if": {"properties": {"type": {"const": name}}},
        "then": {"$ref": format!("#/$defs/{name}")},
    })));
    for (name, schema) in types {
        root["$defs"][name] = schema.to_value();
    }
    let mut root = Schema::try_from(root).unwrap();
    RecursiveTransform(tidy).transform(&mut root);
    root
}

#[test]
fn the_published_schema_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/record.schema.json");
    let generated = generate();
    if env::var_os("UPDATE_SCHEMA").is_some() {
        let text = serde_json::to_string_pretty(&generated).unwrap();
        fs::write(&path, text + "\n").unwrap();
    }
    let published: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(
        published == *generated.as_value(),
        "docs/record.schema.json is stale. To regenerate it, run: {REGENERATE}"
    );
}

#[test]
fn the_schema_lets_a_later_release_add_fields_and_values() {
    RecursiveTransform(|schema: &mut Schema| {
        for keyword in ["enum", "oneOf"] {
            assert_eq!(schema.get(keyword), None, "declare it with open_enum!");
        }
        assert_ne!(schema.get("additionalProperties"), Some(&json!(false)));
    })
    .transform(&mut generate());
}
