//! Made-up recordings in a scratch directory.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use podhold_tests::{Outcome, Running, podhold_binary, run};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const MILLISECOND: u64 = 1_000_000;
/// What a pod would call a file to break out of each output.
pub const HOSTILE: &str = "\"'><img src=x onerror=alert(1)></title><script>alert(1)</script>`|@all\x1b[2J\u{202e}\nFORGED";
/// How [`HOSTILE`] is shown.
pub const HOSTILE_AS_TEXT: &str = r#""'><img src=x onerror=alert(1)></title><script>alert(1)</script>`|@all\x1b[2J\u{202e}\nFORGED"#;

pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn save(&self, name: &str, records: impl IntoIterator<Item = Value>) {
        self.write(name, lines(records));
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(podhold_binary());
        command.env_clear().current_dir(&self.0);
        command.args(arguments.split(' '));
        command
    }

    #[track_caller]
    pub fn podhold(&self, arguments: &str) -> Outcome {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn podhold_reading(&self, input: &str, arguments: &str) -> Outcome {
        let input = File::open(self.path(input)).unwrap();
        Running::start(self.command(arguments).stdin(input)).finish()
    }
}

pub fn lines(records: impl IntoIterator<Item = Value>) -> String {
    let lines = records.into_iter().map(|record| format!("{record}\n"));
    lines.collect()
}

pub fn record(kind: &str, pod: &str, mut fields: Value) -> Value {
    let common = json!({
        "schema": 1, "type": kind, "time": "2026-01-01T00:01:00Z", "node": "node-a",
        "pod_uid": format!("uid-{pod}"), "namespace": "shop", "name": pod,
    });
    for (name, value) in common.as_object().unwrap() {
        let fields = fields.as_object_mut().unwrap();
        fields.entry(name).or_insert(value.clone());
    }
    fields
}

/// `containers` takes 100 ms, and the others as many as given.
pub fn teardown(pod: &str, volumes: u64, pod_dir: u64) -> Value {
    let [containers, volumes, pod_dir] = [100, volumes, pod_dir].map(|time| time * MILLISECOND);
    let fields = json!({
        "duration_ns": containers + volumes + pod_dir,
        "phases": {"containers": containers, "volumes": volumes, "pod_dir": pod_dir},
    });
    record("teardown", pod, fields)
}

/// 100 teardowns whose `volumes` rise by a millisecond each, from `volumes`.
pub fn steady(volumes: u64, pod_dir: u64) -> impl Iterator<Item = Value> {
    (0..100).map(move |index| teardown(&format!("web-{index}"), volumes + index, pod_dir))
}

pub fn held(pod: &str) -> Value {
    let holder = json!({"kind": "fd", "pid": 812, "comm": "fluent-bit", "path": "/cache/app.log"});
    let fields = json!({
        "cause": "held", "blocking": true, "path": "/cache", "holders": [holder],
        "call": {"op": "umount", "error": "EBUSY", "attempts": 9}, "next_step": "kill 812",
    });
    record("finding", pod, fields)
}

/// A stuck and slow pod with [`HOSTILE`] in every text.
pub fn hostile() -> Vec<Value> {
    let text = HOSTILE;
    let finding = json!({
        "cause": text, "blocking": true, "path": text, "summary": text, "next_step": text,
        "call": {"op": text, "error": text},
        "holders": [{"kind": text, "comm": text, "path": text, "pod": {"uid": text}}],
    });
    let volume = json!({"phase": "volumes", "duration_ns": 1, "volume": text, "volume_type": text});
    let mut records = vec![
        record("start", text, json!({"kernel": text, "version": text})),
        record("phase", text, volume),
        record("finding", text, finding),
        teardown(text, 9000, 1),
    ];
    for record in &mut records {
        (record["node"], record["start_marker"]) = (text.into(), text.into());
    }
    records
}
