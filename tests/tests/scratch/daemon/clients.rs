//! `why` and `watch` beside a daemon.

use std::os::unix::net::UnixListener;

use podhold_tests::{Actor, Json, Running};
use serde_json::json;

use super::Site;
use crate::stage::{PodCgroup, assert_safe_for_a_terminal, make_dir, make_file, mounts};

#[test]
fn why_has_the_daemons_history_unless_it_is_told_not_to_ask() {
    let site = Site::new();
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let mut stuck = site.stick("web-0", &mut stream);
    stuck
        .holder
        .open(make_file(stuck.volume.join("a\x1b[2J\n\u{202e}"), ""));
    mounts::assert_busy(&stuck.volume);
    stream.wait_for(json!({"call": {"attempts": 2}}));

    let podhold = &site.node.podhold;
    let finding = json!({"basis": "observed", "call": {"attempts": 2}});
    podhold
        .why(&stuck.pod)
        .assert_matches(json!({"findings": [finding]}));
    let text = podhold
        .text(&["why", "shop/web-0"])
        .exits(1)
        .says("2 attempts")
        .says("log-shipper");
    assert_safe_for_a_terminal(&text);
    podhold.text(&["why"]).exits(1).says("shop/web-0");
    podhold
        .text(&["why", "nobody"])
        .exits(2)
        .complains("no pod \"nobody\"");
    let cold = podhold.json(&["why", "--no-daemon"]).exits(1).json();
    cold.assert_matches(json!({"pods": [{"findings": [{"basis": "inferred"}]}]}));
}

#[test]
fn why_of_a_running_pod_that_is_new_to_the_daemon_says_what_would_block_it() {
    let site = Site::new();
    let daemon = site.start(&[]);
    let pod = site.node.pod("web-0");
    let cgroup = PodCgroup::new(&pod);
    let _container = cgroup.start_container();
    let mut holder = Actor::named("backup");
    holder.chdir(pod.memory_volume("cache"));
    // The daemon scans a running pod only once, and a younger process may be just passing.
    std::thread::sleep(tracer_diagnosis::thresholds::SHORT_LIVED);

    let finding = json!({"cause": "held", "holders": [{"pid": holder.pid()}]});
    let verdict = json!({"state": "running", "findings": [finding]});
    daemon.pod(&pod.uid).assert_matches(verdict.clone());
    site.node.podhold.why(&pod).assert_matches(verdict);
    // To ask is not to make it stuck.
    daemon.pod(&pod.uid).assert_matches(json!({"timeline": []}));
}

#[test]
fn why_waits_through_the_daemon_for_a_retry() {
    let site = Site::new();
    let _daemon = site.start(&[]);
    let pod = site.node.pod("web-0");
    let volume = pod.memory_volume("cache");
    let mut holder = Actor::named("backup");
    holder.chdir(&volume);
    let mut why = Running::start(
        &mut site
            .node
            .podhold
            .command(&["why", "web-0", "--wait", "10m"]),
    );
    why.provoke_output("EBUSY", || mounts::assert_busy(&volume));
    why.finish().exits(1);
}

#[test]
fn a_name_means_the_pod_that_has_it_now() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let mut stream = daemon.stream("");
    let first = site.stick("web-0", &mut stream);
    site.free(first, &mut stream);
    let second = site.stick("web-0", &mut stream);
    site.node
        .podhold
        .text(&["why", "web-0"])
        .exits(1)
        .says(&second.pod.uid);
}

#[test]
fn watch_follows_the_daemon_and_goes_on_by_itself_when_that_stops() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let stuck = site.stick("web-0", &mut daemon.stream(""));
    let mut watch = site.node.podhold.watch();
    // From before it began.
    watch.wait_for(json!({"id": stuck.finding["id"], "basis": "observed"}));
    let mut text = Running::start(&mut site.node.podhold.command(&["watch", "web-0"]));
    text.provoke_output("held by  log-shipper", || {});
    assert_eq!(daemon.get("/metrics").metric("podhold_stream_clients"), 2.0);
    drop(text);
    daemon.await_metric("podhold_stream_clients", |clients| clients == 1.0);

    let first = watch.wait_for(json!({"type": "start"}));
    drop(daemon);
    watch.wait_until("its own start", |record| {
        record["type"] == "start" && *record != first
    });
    site.free(stuck, &mut watch);
    assert!(
        watch
            .interrupt()
            .stderr
            .contains("going on without the daemon")
    );
}

#[test]
fn a_daemon_of_another_root_or_a_silent_socket_is_passed_over() {
    let mut site = Site::new();
    let daemon = site.start(&[]);
    let _stuck = site.stick("web-0", &mut daemon.stream(""));
    let other = site.node.outside("other");
    make_dir(other.join("pods"));
    site.node.podhold.set("--kubelet-root", other);
    site.node
        .podhold
        .text(&["why"])
        .exits(0)
        .complains("another kubelet root");

    let silent = site.node.scratch.join("silent.sock");
    let _listener = UnixListener::bind(&silent).unwrap();
    site.node.podhold.set("--kubelet-root", &site.node.root);
    site.node.podhold.set("--socket", silent);
    site.node
        .podhold
        .text(&["why"])
        .exits(1)
        .says("log-shipper")
        .complains("does not answer");
}
