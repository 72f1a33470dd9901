//! An OTLP receiver of the test's own, on ports that are nobody's default.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Json, Watch};

const HTTP_PORT: u16 = 24318;
const GRPC_PORT: u16 = 24317;

/// As `OTEL_EXPORTER_OTLP_PROTOCOL` spells them.
pub const PROTOCOLS: [&str; 2] = ["http/protobuf", "grpc"];

pub struct Collector {
    command: Command,
    /// `None` during an outage.
    process: Option<Watch>,
    earlier: Vec<Value>,
}

impl Collector {
    /// `collector.py` describes the settings.
    #[track_caller]
    pub fn start(python: &Path, address: Ipv4Addr, settings: Value) -> Self {
        let mut command = Command::new(python);
        command
            .env_clear()
            .args(["-c", include_str!("collector.py")]);
        command.args([
            address.to_string(),
            HTTP_PORT.to_string(),
            GRPC_PORT.to_string(),
        ]);
        Self {
            process: Some(Watch::start(command.arg(settings.to_string()))),
            command,
            earlier: Vec::new(),
        }
    }

    /// Kills it. What it has received is remembered.
    pub fn kill(&mut self) {
        let ending = self.process.take().expect("a running collector").kill();
        self.earlier.extend(ending.into_iter().skip(1));
    }

    pub fn restart(&mut self) {
        self.process = Some(Watch::start(&mut self.command));
    }

    /// Where one at `address` listens, whether or not it runs.
    pub fn endpoint(address: Ipv4Addr, protocol: &str) -> String {
        let port = if protocol == "grpc" {
            GRPC_PORT
        } else {
            HTTP_PORT
        };
        format!("http://{address}:{port}")
    }

    /// The first span since its last start that it accepted and that matches `pattern`.
    #[track_caller]
    pub fn wait_for(&mut self, pattern: Value) -> Value {
        let process = self.process.as_mut().expect("a running collector");
        let request = process.wait_for(json!({"refused": false, "spans": [pattern]}));
        request["spans"].all(pattern)[0].clone()
    }

    /// Every request so far.
    pub fn requests(&mut self) -> Vec<Value> {
        let latest = self.process.iter_mut().flat_map(|it| &it.so_far()[1..]);
        self.earlier.iter().chain(latest).cloned().collect()
    }

    /// The spans that it has accepted of one pod, as a JSON list.
    pub fn spans_of(&mut self, uid: &str) -> Value {
        let requests = self.requests();
        let accepted = requests
            .iter()
            .filter(|request| request["refused"] == false);
        let pattern = json!({"attributes": {"k8s.pod.uid": uid}});
        let mut spans: Vec<&Value> = Vec::new();
        for span in accepted.flat_map(|request| request["spans"].all(pattern.clone())) {
            // A batch is sent again if a kill came before its answer.
            if self.earlier.is_empty() || !spans.contains(&span) {
                spans.push(span);
            }
        }
        spans.into_iter().cloned().collect()
    }
}

/// Each distinct `parent > child`, after checking that the spans make one tree and that each
/// lies within its parent.
#[track_caller]
pub fn span_tree(spans: &Value) -> BTreeSet<String> {
    /// The wall clock is read anew for each record.
    const SLACK_NS: u64 = 50_000_000;

    let root = spans.only(json!({"parent": null}));
    let children = spans.items().iter().filter(|span| *span != root);
    let edges = children.map(|span| {
        spans.only(json!({"id": span["id"], "trace": root["trace"]}));
        let parent = spans.only(json!({"id": span["parent"]}));
        assert!(
            parent["start"].number() <= span["start"].number() + SLACK_NS
                && (span["end"].number() <= parent["end"].number() + SLACK_NS
                    || parent["attributes"]["podhold.finished"] == false),
            "{span:#}\nis not within {parent:#}"
        );
        format!("{} > {}", parent["name"].text(), span["name"].text())
    });
    edges.collect()
}
