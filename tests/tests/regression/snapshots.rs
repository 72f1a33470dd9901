//! `--from`, on a stored snapshot and on files that are none.

use std::fs;
use std::process::Command;

use podhold_tests::{Json, run};
use serde_json::json;

use crate::stage::*;

const STORED: &[u8] =
    include_bytes!("../../../tracer-diagnosis/tests/snapshots/0.2.0-held.json.gz");

fn shell(desk: &Desk, script: &str) {
    run(Command::new("sh")
        .args(["-c", script])
        .current_dir(desk.path("")))
    .exits(0);
}

#[test]
fn a_stored_snapshot_gives_one_answer_however_it_arrives() {
    let desk = Desk::new();
    desk.write("packed", STORED);
    shell(&desk, "gzip -dc packed > plain");
    let text = format!("\u{feff}{}", desk.read("plain"));
    desk.write("marked", &text);
    desk.write(
        "wide",
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    );

    let answer = desk.podhold("why --from packed -o json").exits(1).json();
    let finding =
        json!({"cause": "held", "basis": "observed", "holders": [{"comm": "fluent-bit"}]});
    answer["pods"].only(json!({"name": "web-0", "state": "stuck", "findings": [finding]}));
    for file in ["plain", "marked", "wide"] {
        assert_eq!(
            desk.podhold(&format!("why --from {file} -o json"))
                .exits(1)
                .json(),
            answer
        );
    }
    assert_eq!(
        desk.podhold_reading("packed", "why --from - -o json")
            .exits(1)
            .json(),
        answer
    );
    desk.podhold("holders --from packed db-0")
        .exits(0)
        .says("backup");
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    let desk = Desk::new();
    desk.write("short", &STORED[..STORED.len() / 2]);
    let mut flipped = STORED.to_vec();
    // In gzip's checksum.
    flipped[STORED.len() - 6] ^= 1;
    desk.write("flipped", flipped);
    desk.save("recording", steady(1, 0));
    desk.write("newer", r#"{"format": "podhold snapshot", "version": 2}"#);
    desk.write("empty", "");
    desk.write("prose", "Dear maintainer");
    desk.write("zip", "PK\x03\x04");
    shell(&desk, "head -c 1048576 /dev/zero | gzip > mebibyte");
    desk.write(
        "bomb",
        fs::read(desk.path("mebibyte")).unwrap().repeat(4096),
    );
    for (file, cause) in [
        ("short", "cut off"),
        ("flipped", "damaged"),
        ("recording", "not a podhold snapshot"),
        ("newer", "format version 2"),
        ("empty", "it is empty"),
        ("prose", "not a podhold snapshot"),
        ("zip", "zip archive, not a snapshot"),
        ("bomb", "limit of 128 MiB"),
        ("missing", "No such file"),
    ] {
        let outcome = desk.podhold(&format!("why --from {file}")).exits(2);
        assert_eq!(outcome.complains(file).complains(cause).stdout, "");
    }
    desk.podhold("holders --from short")
        .exits(2)
        .complains("cut off");
}
