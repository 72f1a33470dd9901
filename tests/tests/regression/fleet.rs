//! The plugin on a large cluster: a script in place of kubectl, and one server for all daemons.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{fs, thread};

use podhold_tests::{
    Json, LARGE_HISTORY_PODS, Outcome, large_history, plugin_binary, run, with_little_memory,
};
use serde_json::{Value, json};

use crate::stage::{Desk, lines, record, teardown};

const NODES: usize = 500;
/// What a daemon answered.
const HELD: &str = include_str!("../../../kubectl-podhold/tests/held.json");
const NOTHING: &str = r#"{"schema": 1, "pods": []}"#;

/// Answers `/v1/why` with `verdict`, and `/v1/history` with `records`.
fn serve(verdict: &'static str, records: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let (status, body) = match request.split(['?', ' ']).nth(1) {
                Some("/v1/why") => (200, verdict),
                Some("/v1/history") => (200, records),
                _ => (404, "{}"),
            };
            let (is_blocked, length) = (verdict == HELD, body.len());
            let head = format!(
                "podhold-blocked: {is_blocked}\r\ncontent-length: {length}\r\nconnection: close"
            );
            let _ = write!(stream, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n{body}");
        }
    });
    port
}

/// node-7 has a leftover, node-13 never answers, and node-499 has no daemon.
fn cluster() -> Desk {
    cluster_of(NODES, include_str!("../../recordings/0.1.0/stuck.jsonl"))
}

/// A small one, in which node-7 has this history.
fn cluster_with_history(records: &'static str) -> Desk {
    cluster_of(9, records)
}

fn cluster_of(nodes: usize, records: &'static str) -> Desk {
    let desk = Desk::new();
    let list = |items: Vec<Value>| json!({"items": items}).to_string();
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let node = |index| json!({"metadata": {"name": format!("node-{index}")}, "status": ready});
    let daemon = |index| {
        json!({
            "metadata": {"name": format!("d{index}"), "namespace": "podhold", "annotations": {"podhold/api-port": "9848"}},
            "spec": {"nodeName": format!("node-{index}"), "hostPID": true}, "status": ready,
        })
    };
    desk.write("nodes", list((0..nodes).map(node).collect()));
    desk.write("daemons", list((0..nodes - 1).map(daemon).collect()));
    let (held, quiet) = (serve(HELD, records), serve(NOTHING, ""));
    desk.write(
        "kubectl",
        format!(
            r#"#!/bin/sh
case "$*" in
    "get nodes "*) cat nodes ;;
    *name=podhold*) cat daemons ;;
    "get pods "*) echo '{{"items": []}}' ;;
    "get "*) ;;
    *" pod/d13 "*) exec sleep 60 ;;
    *" pod/d7 "*) echo "Forwarding from 127.0.0.1:{held} -> 9848"; exec sleep 60 ;;
    *) echo "Forwarding from 127.0.0.1:{quiet} -> 9848"; exec sleep 60 ;;
esac
"#
        ),
    );
    fs::set_permissions(desk.path("kubectl"), fs::Permissions::from_mode(0o755)).unwrap();
    desk
}

fn plugin(desk: &Desk, arguments: &str) -> Outcome {
    run(&mut command(desk, arguments))
}

fn command(desk: &Desk, arguments: &str) -> Command {
    let mut plugin = Command::new(plugin_binary());
    plugin
        .env("KUBECTL_PATH", desk.path("kubectl"))
        .current_dir(desk.path(""));
    plugin.args(arguments.split(' '));
    plugin
}

#[test]
fn a_leftover_is_found_among_500_nodes_and_the_silent_ones_are_named() {
    let why = plugin(&cluster(), "why -A").exits(1);
    let why = why.says("on node node-7").says("kubectl debug node/node-7");
    let why = why
        .says("node-13 (no port-forward")
        .says("node-499 (no podhold daemon");
    assert_eq!(why.stdout.matches("what is left on").count(), 2, "{why}");
}

#[test]
fn an_unknown_namespace_or_node_is_an_error() {
    let desk = cluster();
    for arguments in ["why -n absent", "why ns/absent", "why absent/web-0"] {
        plugin(&desk, arguments)
            .exits(2)
            .complains("no namespace \"absent\"");
    }
    plugin(&desk, "why node/absent")
        .exits(2)
        .complains("no node");
    plugin(&desk, "drain-check absent")
        .exits(2)
        .complains("no node");
}

#[test]
fn one_nodes_history_is_asked_of_its_daemon() {
    let history = plugin(&cluster(), "history --node node-7 -o json").exits(0);
    history.json()["pods"].assert_matches(json!([{"timeline": [{"cause": "held"}]}]));
}

#[test]
fn the_plugin_takes_less_memory_than_a_nodes_history() {
    let desk = cluster_with_history(large_history().leak());
    for (arguments, expected) in [
        ("history", format!("shop/web-{}", LARGE_HISTORY_PODS - 1)),
        ("report", "node-a".to_owned()),
        (
            "record -f run.jsonl.gz --duration 0s --drain 0s",
            "Recorded".to_owned(),
        ),
    ] {
        let mut plugin = command(&desk, &format!("{arguments} --node node-7"));
        run(with_little_memory(&mut plugin))
            .exits(0)
            .says(&expected);
    }
}

#[test]
fn a_bundle_is_not_of_another_tenants_pod_of_the_same_name() {
    let in_payroll = json!({"pod_uid": "other", "namespace": "payroll", "count": 1});
    let records = [teardown("web-0", 1, 1), record("loss", "web-0", in_payroll)];
    let desk = cluster_with_history(lines(records).leak());
    plugin(&desk, "bundle web-0 -f ticket.tgz")
        .exits(2)
        .complains("more than one namespace (payroll, shop)");
}
