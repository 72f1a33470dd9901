//! Every field that a release wrote to `pods.state` is still read.
//!
//! A reader passes over a field that it does not know, so a renamed one would be lost without a
//! word. Here each field in turn gets a value of no type that it could have. If the checkpoint
//! still opens, nothing reads that field.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tracer_diagnosis::Checkpoint;

/// The JSON pointer of every field and item in `value`.
fn pointers(prefix: &str, value: &Value) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten();
    let items = value.as_array().into_iter().flatten().enumerate();
    let fields = fields.map(|(name, field)| (format!("{prefix}/{name}"), field));
    let items = items.map(|(index, item)| (format!("{prefix}/{index}"), item));
    let with_own_parts = |(pointer, part): (String, _)| [pointers(&pointer, part), vec![pointer]];
    fields
        .chain(items)
        .flat_map(with_own_parts)
        .flatten()
        .collect()
}

fn open(checkpoint: &Value) -> serde_json::Result<Checkpoint> {
    serde_json::from_str(&checkpoint.to_string())
}

#[test]
fn every_stored_field_is_read() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings");
    let mut fields = 0;
    for release in fs::read_dir(releases).unwrap() {
        let file = release.unwrap().path().join("stuck-daemon/pods.state");
        for line in fs::read_to_string(file).unwrap().lines() {
            let entry: Value = line.parse().unwrap();
            let Some(checkpoint) = entry.get("memo") else {
                continue;
            };
            open(checkpoint).unwrap_or_else(|error| panic!("{error} in {checkpoint}"));
            for pointer in pointers("", checkpoint) {
                let mut damaged = checkpoint.clone();
                *damaged.pointer_mut(&pointer).unwrap() = json!(-0.5);
                assert!(open(&damaged).is_err(), "nothing reads {pointer}");
                fields += 1;
            }
        }
    }
    assert!(fields > 100, "the releases stored only {fields} fields");
}
