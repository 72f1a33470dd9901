//! `podhold export`, and through it the protocol's rules, which the daemon shares.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use podhold_tests::{Collector, Json, PROTOCOLS, podhold_binary, run, span_tree};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{collector, own_address};
use crate::stage::make_file;

/// One teardown, with only the fields that every writer of records must give.
struct Recording {
    scratch: TempDir,
    address: Ipv4Addr,
}

impl Recording {
    fn new() -> Self {
        let records = [
            json!({"type": "call", "op": "umount", "path": "/v", "error": "EBUSY", "time": "2026-01-01T00:00:02Z"}),
            json!({"type": "finding", "cause": "held", "time": "2026-01-01T00:00:02Z"}),
            json!({"type": "teardown", "duration_ns": 5e9, "phases": {"volumes": 4e9}, "time": "2026-01-01T00:00:05Z"}),
        ];
        let lines = records.map(|mut record| {
            (record["schema"], record["pod_uid"]) = (1.into(), "u1".into());
            format!("{record}\n")
        });
        let scratch = tempfile::tempdir().unwrap();
        make_file(scratch.path().join("run.jsonl"), lines.concat());
        Self {
            scratch,
            address: own_address(),
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(podhold_binary());
        command
            .env_clear()
            .current_dir(&self.scratch)
            .args(["export", "run.jsonl"]);
        command
    }

    fn export(&self, protocol: &str) -> Command {
        let mut command = self.command();
        command.env(
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            Collector::endpoint(self.address, protocol),
        );
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        command
    }
}

#[test]
fn the_standard_variables_are_honoured() {
    for protocol in PROTOCOLS {
        let recording = Recording::new();
        let mut collector = collector(recording.address, json!({}));
        let mut export = recording.export(protocol);
        export.envs([
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=a%20b"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            (
                "OTEL_RESOURCE_ATTRIBUTES",
                "k8s.cluster.name=east,service.name=loses",
            ),
            ("OTEL_SERVICE_NAME", "teardowns"),
        ]);
        let summary = run(export.args(["-o", "json"])).exits(0).json();
        summary.assert_matches(json!({"traces": 1, "spans": 5}));
        let resource = json!({"k8s.cluster.name": "east", "service.name": "teardowns"});
        collector.wait_for(json!({"resource": resource, "start": 1_767_225_600_000_000_000_u64}));
        assert_eq!(span_tree(&collector.spans_of("u1")).len(), 4);
        let request = &collector.requests()[0];
        request.assert_matches(json!({"protocol": protocol, "headers": {"x-tenant": "a b"}}));
        if protocol != "grpc" {
            request.assert_matches(
                json!({"path": "/v1/traces", "headers": {"content-encoding": "gzip"}}),
            );
        }
    }
}

/// The requests of exports that exit with `codes`, at a collector that gives `answers` in turn.
fn requests(protocol: &str, answers: Value, codes: &[i32]) -> Vec<Value> {
    let recording = Recording::new();
    let mut collector = collector(recording.address, json!({"answers": answers}));
    for code in codes {
        run(&mut recording.export(protocol)).exits(*code);
    }
    collector.wait_for(json!({}));
    collector.requests()
}

#[test]
fn what_may_pass_is_retried_no_sooner_than_asked() {
    let http =
        json!([{"http": 429, "retry_after": 2}, {"http": 502}, {"http": 503}, {"http": 504}]);
    let grpc = json!([{"grpc": "RESOURCE_EXHAUSTED", "retry_after": 2}, {"grpc": "UNAVAILABLE"}]);
    for (protocol, answers) in PROTOCOLS.into_iter().zip([http, grpc]) {
        let requests = requests(protocol, answers.clone(), &[0]);
        assert_eq!(requests.len(), answers.items().len() + 1);
        assert!(requests[1]["at_ms"].number() - requests[0]["at_ms"].number() >= 2000);
        assert!(
            requests
                .iter()
                .all(|it| it["spans"] == requests[0]["spans"])
        );
    }
}

#[test]
fn a_refusal_or_a_partial_success_is_not_retried() {
    let http = json!([{"http": 400}, {"http": 500}, {"rejected": 1}]);
    let grpc =
        json!([{"grpc": "INVALID_ARGUMENT"}, {"grpc": "RESOURCE_EXHAUSTED"}, {"rejected": 1}]);
    for (protocol, answers) in PROTOCOLS.into_iter().zip([http, grpc]) {
        // A retry would take the next export's answer, and let that one succeed.
        requests(protocol, answers, &[2, 2, 2, 0]);
    }
}

fn make_certificates(directory: &Path, address: Ipv4Addr) {
    let make = |name: &str, extras: &str| {
        let words = format!(
            "req -x509 -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {extras}"
        );
        run(Command::new("openssl")
            .args(words.split_whitespace())
            .current_dir(directory))
        .exits(0);
    };
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    make("ca", "");
    make("stranger", "");
    make(
        "server",
        &format!("{signed} -addext subjectAltName=IP:{address}"),
    );
    make("client", signed);
}

#[test]
fn tls_checks_the_collector_and_shows_a_client_certificate() {
    let recording = Recording::new();
    make_certificates(recording.scratch.path(), recording.address);
    let mut collector = collector(recording.address, json!({"tls": recording.scratch.path()}));
    let export = |protocol, authority| {
        let mut export = recording.export(protocol);
        let endpoint = Collector::endpoint(recording.address, protocol).replace("http", "https");
        export.envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", authority),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "client.key"),
        ]);
        podhold_tests::Running::start(&mut export)
    };
    let mistrusting = PROTOCOLS.map(|protocol| export(protocol, "stranger.pem"));
    for export in mistrusting {
        export.finish().exits(2).complains("certificate");
    }
    assert_eq!(collector.requests().len(), 0);
    export("grpc", "absent.pem")
        .finish()
        .exits(2)
        .complains("absent.pem");
    for protocol in PROTOCOLS {
        export(protocol, "ca.pem")
            .finish()
            .exits(0)
            .says("Sent 1 trace");
    }
}

#[test]
fn it_needs_an_endpoint_and_a_readable_recording() {
    let recording = Recording::new();
    run(&mut recording.command())
        .exits(2)
        .complains("--otlp-endpoint");
    make_file(
        recording.scratch.path().join("run.jsonl"),
        "\nnot json\n\n{}\n",
    );
    run(&mut recording.export("grpc"))
        .exits(2)
        .complains("line 2");
}
