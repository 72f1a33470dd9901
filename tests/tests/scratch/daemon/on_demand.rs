//! The system call hooks are attached only while they can tell something.

use std::time::Duration;

use podhold_tests::{Actor, Daemon, Json, eventually};
use rustix::process::Signal;
use serde_json::json;

use super::Site;
use crate::stage::{PodCgroup, mounts};

impl Site {
    fn start_on_demand(&self) -> Daemon {
        self.start(&["--trace=on-demand", "--attach=tracepoint"])
    }
}

#[track_caller]
fn await_hooks(daemon: &Daemon, is_wanted: bool) {
    eventually(&format!("hooks: {is_wanted}"), || {
        (daemon.is_hooked() == is_wanted).then_some(())
    });
}

#[test]
fn a_probe_leaves_it_at_rest_and_a_container_that_ends_does_not() {
    const ATTACHED: &str = "podhold_syscall_hooks_attached_seconds_total";
    let site = Site::new();
    let pod = site.node.pod("web-0");
    let cgroup = PodCgroup::new(&pod);
    let (_sandbox, mut app) = (cgroup.start_container(), cgroup.start_container());
    let daemon = site.start_on_demand();
    await_hooks(&daemon, false);
    daemon.get("/readyz").is(200, "ok");
    daemon
        .get("/v1/info")
        .json()
        .assert_matches(json!({"ready": true}));
    assert_eq!(
        daemon.get("/metrics").metric("podhold_probes_attached"),
        1.0
    );

    // The metrics are brought up to date every second.
    let attached_seconds = || {
        std::thread::sleep(Duration::from_millis(2500));
        daemon.get("/metrics").metric(ATTACHED)
    };
    let before = attached_seconds();
    for signal in [Signal::KILL, Signal::TERM] {
        let mut probe = Actor::named("probe");
        app.admit(&probe);
        probe.signal(signal);
        probe.wait_for_exit();
    }
    assert_eq!(attached_seconds(), before);

    app.process.signal(Signal::KILL);
    app.process.wait_for_exit();
    daemon.await_metric(ATTACHED, |seconds| seconds > before);
}

#[test]
fn a_teardown_is_traced_from_its_stop_signal_and_then_it_rests() {
    let mut site = Site::new();
    let pod = site.node.pod("web-0");
    pod.memory_volume("cache");
    let cgroup = PodCgroup::new(&pod);
    let mut app = cgroup.start_container();
    let daemon = site.start_on_demand();
    let mut stream = daemon.stream("");
    await_hooks(&daemon, false);

    app.process.signal(Signal::TERM);
    app.process.wait_for_exit();
    await_hooks(&daemon, true);
    site.kubelet.tear_down(&pod);
    let teardown = stream.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
    teardown.assert_matches(json!({"start_marker": "stop_signal", "complete": true}));
    await_hooks(&daemon, false);
}

#[test]
fn a_pod_that_goes_without_a_sign_has_an_incomplete_record() {
    let mut site = Site::new();
    let pod = crate::stage::Pod::new(&site.node, &crate::stage::random_uid(), "shop", "pending");
    pod.memory_volume("cache");
    let daemon = site.start_on_demand();
    let mut stream = daemon.stream("");
    await_hooks(&daemon, false);

    site.kubelet.tear_down(&pod);
    let teardown = stream.wait_for(json!({"type": "teardown", "pod_uid": pod.uid}));
    teardown.assert_matches(json!({"finished": true, "complete": false}));
}

#[test]
fn a_close_that_was_missed_leaves_no_holder() {
    let site = Site::new();
    let pod = site.node.pod("web-0");
    let volume = pod.memory_volume("cache");
    let cgroup = PodCgroup::new(&pod);
    let [mut first, second] = [(); 2].map(|()| cgroup.start_container());
    let daemon = site.start_on_demand();
    let mut stream = daemon.stream("");
    await_hooks(&daemon, false);

    first.process.signal(Signal::KILL);
    first.process.wait_for_exit();
    await_hooks(&daemon, true);
    let mut visitor = Actor::named("visitor");
    let fd = visitor.open(volume.join("data"));
    await_hooks(&daemon, false);
    visitor.close(fd);

    let mut holder = Actor::named("log-shipper");
    holder.chdir(&volume);
    second.process.signal(Signal::TERM);
    await_hooks(&daemon, true);
    mounts::assert_busy(&volume);
    drop(visitor);
    let finding = stream.wait_for(json!({"cause": "held", "basis": "observed"}));
    finding["holders"]
        .only(json!({}))
        .assert_matches(json!({"comm": "log-shipper"}));
}
