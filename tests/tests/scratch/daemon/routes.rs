//! What the daemon answers, and to whom.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use podhold_tests::{Daemon, Json, Running, Watch, curl, fetch, run};
use serde_json::json;

use super::{Site, own_address};
use crate::stage::{Confinement, make_file};

#[test]
fn a_pod_has_its_verdict_and_its_timeline_also_once_it_has_gone() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let stuck = site.stick("web-0", &mut stream);
    let (uid, pid) = (stuck.pod.uid.clone(), stuck.holder.pid());

    let verdict = json!({
        "uid": uid, "namespace": "shop", "name": "web-0", "state": "stuck",
        "findings": [{"cause": "held", "basis": "observed", "holders": [{"pid": pid}]}],
    });
    daemon.get("/v1/pods").json()["pods"].only(verdict.clone());
    let pod = daemon.pod(&uid);
    pod.assert_matches(verdict);
    pod.assert_matches(
        json!({"timeline": [{"type": "call", "error": "EBUSY"}, {"type": "finding"}]}),
    );
    daemon.get("/v1/pods/nobody").is(404, "no pod");

    site.free(stuck, &mut stream);
    let timeline = json!([{"cleared": true}, {"volume": "cache"}, {"type": "teardown"}]);
    daemon
        .pod(&uid)
        .assert_matches(json!({"state": "done", "findings": [], "timeline": timeline}));
    daemon
        .get("/v1/pods")
        .json()
        .assert_matches(json!({"pods": []}));
}

#[test]
fn the_stream_is_filtered_by_pod_and_resumed_from_a_cursor() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let mut all = daemon.stream("");
    let stuck = site.stick("web-0", &mut all);
    let (uid, cursor) = (stuck.pod.uid.clone(), stuck.finding["seq"].number());

    // A late reader is told what stands.
    let mut one = daemon.stream(&format!("pod_uid={uid}&after="));
    one.wait_for(json!({"id": stuck.finding["id"]}));
    let other = site.churn(1);
    all.wait_for(json!({"type": "teardown", "pod_uid": other.uid}));
    let last = site.free(stuck, &mut all);
    one.wait_for(last.clone());
    let is_wanted = |record: &serde_json::Value| {
        record.matches(&json!({"pod_uid": null})) || record["pod_uid"] == *uid
    };
    assert!(one.so_far().iter().all(is_wanted));

    let mut resumed = Watch::follow(&mut daemon.request(&format!("/v1/stream?after={cursor}")));
    resumed.wait_for(last);
    let later = all
        .so_far()
        .iter()
        .filter(|record| record["seq"].number() > cursor);
    assert_eq!(resumed.so_far(), later.cloned().collect::<Vec<_>>());

    // A cursor from a history that has been lost must not hide what is to come.
    daemon
        .stream("after=999999")
        .wait_for(json!({"type": "loss", "where": "history"}));
}

#[test]
fn metrics_count_teardowns_and_stuck_pods_and_promtool_accepts_them() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let stuck = site.stick("web-0", &mut stream);
    let (uid, held) = (stuck.pod.uid.clone(), r#"podhold_stuck_pods{cause="held"}"#);
    assert_eq!(daemon.get("/metrics").metric(held), 1.0);

    let took = site.free(stuck, &mut stream)["duration_ns"].number() as f64 / 1e9;
    let metrics = daemon.get("/metrics");
    for (series, value) in [
        (held, 0.0),
        (r#"podhold_findings_total{cause="held"}"#, 1.0),
        ("podhold_teardown_duration_seconds_count", 1.0),
        ("podhold_teardown_duration_seconds_sum", took),
        (
            r#"podhold_teardown_phase_duration_seconds_count{phase="volumes"}"#,
            1.0,
        ),
        (
            r#"podhold_teardown_volume_duration_seconds_count{volume_type="emptyDir"}"#,
            1.0,
        ),
        (r#"podhold_lost_events_total{where="ring_buffer"}"#, 0.0),
    ] {
        assert!(
            (metrics.metric(series) - value).abs() < 1e-6,
            "{series} in\n{}",
            metrics.body
        );
    }
    for theirs in [&*uid, "web-0", "cache", "log-shipper"] {
        assert!(!metrics.body.contains(theirs), "{theirs}");
    }
    let text = fs::File::open(make_file(site.node.scratch.join("metrics"), &metrics.body));
    let mut promtool = Command::new(xtask::deploy::prometheus("promtool").unwrap());
    promtool
        .args(["check", "metrics"])
        .stdin(Stdio::from(text.unwrap()));
    Running::start(&mut promtool).finish().exits(0);
}

#[test]
fn only_root_opens_the_socket_and_the_history() {
    let mut site = Site::new();
    // In a directory that anybody can enter.
    site.socket = site.node.scratch.join("podhold.sock");
    site.node.podhold.set("--socket", &site.socket);
    let daemon = site.start(&[]);
    assert_eq!(
        fetch(daemon.request("/v1/pods").uid(65534).gid(65534)).status,
        0
    );
    let files = fs::read_dir(&site.state)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in files.chain([site.state.clone(), site.socket.clone()]) {
        assert_eq!(
            path.metadata().unwrap().mode() & 0o077,
            0,
            "{}",
            path.display()
        );
    }
}

#[test]
fn the_metrics_address_tells_nothing_of_pods() {
    let (site, address) = (Site::new(), format!("{}:9847", own_address()));
    let _daemon = site.start(&["--listen", &address]);
    let get = |path| fetch(curl().arg(format!("http://{address}{path}")));
    get("/metrics").is(200, "podhold_probes_attached 1");
    get("/healthz").is(200, "ok");
    get("/readyz").is(200, "ok");
    for path in ["/v1/pods", "/v1/why", "/v1/stream", "/v1/info", "/"] {
        get(path).is(404, "serves only");
    }
}

#[test]
fn the_api_address_is_loopback_and_on_the_hosts_network_is_not_open() {
    let site = Site::new();
    run(&mut site.command(&["--api-listen", ":9848"]))
        .exits(2)
        .complains("not on loopback");

    let address = format!("{}:9848", own_address());
    let daemon = site.start(&["--api-listen", &address]);
    fetch(curl().arg(format!("http://{address}/v1/pods"))).is(401, "--api-reader");
    daemon.stop().complains("admits nobody");
}

#[test]
fn without_probes_it_is_alive_and_not_ready_and_still_gives_verdicts() {
    let mut site = Site::new();
    site.node.podhold.confinement = Confinement::WithoutBpf;
    let pod = site.node.pod("web-0");
    let mut holder = podhold_tests::Actor::start();
    holder.open(pod.memory_volume("cache"));
    let daemon = Daemon::start_until(&mut site.command(&[]), &site.socket, "/v1/pods");
    daemon.get("/healthz").is(200, "ok");
    daemon.get("/readyz").is(503, "not attached");
    let verdict = daemon.pod(&pod.uid);
    verdict
        .assert_matches(json!({"findings": [{"cause": "held", "culprit": {"pid": holder.pid()}}]}));
    assert!(
        verdict["gaps"]
            .to_string()
            .contains("calls as they are made"),
        "{verdict}"
    );
    daemon.stop().complains("not ready");
}

#[test]
fn a_second_daemon_is_refused_and_harms_nothing() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    run(&mut site.command(&[]))
        .exits(2)
        .complains("already listening");

    site.node
        .podhold
        .set("--socket", site.node.scratch.join("other.sock"));
    run(&mut site.command(&[]))
        .exits(2)
        .complains("another daemon uses --state-dir");

    let file = make_file(site.node.scratch.join("notes"), "the operator's");
    site.node.podhold.set("--socket", &file);
    run(&mut site.command(&[]))
        .exits(2)
        .complains("not a socket");
    assert!(file.exists());
    daemon.get("/readyz").is(200, "ok");
}
