//! Pods whose processes won't go.

use std::fs;

use podhold_tests::actor::Request;
use podhold_tests::{Actor, Json, skip, syscall};
use rustix::process::Signal;
use serde_json::{Value, json};
use xtask::lab::PodSpec;

use crate::stage::{Deletion, Pod, View, node, on_shared_node};

/// Longer than any test, so that only the test ends the wait.
const LONG_GRACE_SECONDS: u32 = 600;

#[track_caller]
fn assert_waits_in(findings: &[Value], kernel_function: &str) {
    for finding in findings {
        assert!(
            finding.to_string().contains(kernel_function),
            "no {kernel_function} in {finding:#}"
        );
    }
}

#[test]
fn sigterm_is_ignored() {
    on_shared_node(|| {
        // Process 1 of a namespace gets no signal for which it has no handler.
        let spec = PodSpec::named("deaf").running("exec sleep infinity");
        let pod = Pod::start(spec.grace_seconds(LONG_GRACE_SECONDS));
        let pid = pod.pid();

        let mut deletion = Deletion::seen_through_api(&pod);
        for finding in
            deletion.is_delayed_by(json!({"cause": "grace_period", "phase": "containers"}))
        {
            let seconds_left = finding["grace_left_ns"].number() / 1_000_000_000;
            let grace = u64::from(LONG_GRACE_SECONDS);
            assert!((grace / 2..=grace).contains(&seconds_left), "{finding}");
        }

        node::signal(pid, Signal::KILL);
        deletion.finishes();
    });
}

#[test]
fn a_prestop_hook_still_runs() {
    on_shared_node(|| {
        let hook =
            json!({"exec": {"command": ["sh", "-c", "until [ -e /gate/open ]; do sleep 1; done"]}});
        let spec = PodSpec::named("draining")
            .disk_volume("gate")
            .grace_seconds(LONG_GRACE_SECONDS);
        let pod = Pod::start(spec.container("lifecycle", json!({"preStop": hook})));

        let mut deletion = Deletion::seen_through_api(&pod);
        deletion.is_delayed_by(json!({"cause": "prestop_hook", "phase": "containers"}));
        // No SIGTERM has been sent, so nobody ignores it.
        assert!(
            View::Api.why(&pod)["findings"]
                .all(json!({"cause": "grace_period"}))
                .is_empty()
        );

        node::make_file(pod.empty_dir("gate").join("open"));
        deletion.finishes();
    });
}

#[test]
fn the_pod_cgroup_is_frozen() {
    on_shared_node(|| {
        let pod = Pod::start(PodSpec::named("frozen").grace_seconds(1));
        let mut switches = pod
            .cgroups()
            .into_iter()
            .map(|dir| dir.join("freezer.state"));
        let Some(freezer) = switches.find(|file| file.exists()) else {
            skip!("only the cgroup v1 freezer holds back SIGKILL, and this machine has none");
        };
        fs::write(&freezer, "FROZEN").unwrap();

        let mut deletion = Deletion::seen_through_api(&pod);
        let findings = deletion.is_stuck_on(json!({"cause": "unkillable", "phase": "containers"}));
        assert_waits_in(&findings, "frozen");

        fs::write(&freezer, "THAWED").unwrap();
        deletion.finishes();
    });
}

#[test]
fn a_process_is_in_uninterruptible_sleep() {
    on_shared_node(|| {
        let remote = node::host_dir("remote");
        let mut server = Actor::named("fuse-server");
        server.serve_fuse(&remote);
        let spec = PodSpec::named("asleep").volume("remote", json!({"hostPath": {"path": remote}}));
        let pod = Pod::start(
            spec.running("while sleep 0.5; do ls /remote; done")
                .grace_seconds(1),
        );
        server.stop_answering_fuse();
        server.wait_for_hung_fuse_caller();

        let mut deletion = Deletion::seen_through_api(&pod).tolerating("hung_filesystem");
        let findings = deletion.is_stuck_on(json!({"cause": "unkillable", "phase": "containers"}));
        assert_waits_in(&findings, "request_wait_answer");

        drop(server);
        deletion.finishes();
    });
}

/// kubelet kills what it finds in a pod's cgroup, so only a process that survives SIGKILL stays.
#[test]
fn a_stray_process_stays_in_the_pod_cgroup() {
    on_shared_node(|| {
        let pod = Pod::start(PodSpec::named("squatted"));
        let remote = node::host_dir("strays-remote");
        let mut stray = Actor::named("stray");
        let mut server = Actor::named("fuse-server");
        for cgroup in pod.cgroups() {
            // A version 2 cgroup that hands controllers down takes no process itself.
            fs::write(cgroup.join("cgroup.procs"), stray.pid().to_string())
                .or_else(|_| {
                    fs::write(
                        node::make_dir(cgroup.join("stray")).join("cgroup.procs"),
                        stray.pid().to_string(),
                    )
                })
                .unwrap();
        }
        server.serve_fuse(&remote);
        server.stop_answering_fuse();
        stray.begin(&Request::Call(syscall!(
            SYS_chdir,
            &remote.join("anywhere")
        )));
        server.wait_for_hung_fuse_caller();

        let mut deletion = Deletion::seen_through_api(&pod).tolerating("unkillable");
        for finding in deletion.is_stuck_on(json!({"cause": "cgroup_busy", "phase": "cgroup"})) {
            assert!(finding.to_string().contains("stray"), "{finding:#}");
        }

        drop(server);
        stray.wait_for_exit();
        deletion.finishes();
    });
}
