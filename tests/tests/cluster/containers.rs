//! Pods whose processes won't go.

use std::fs;
use std::process::Command;

use podhold_tests::actor::Request;
use podhold_tests::{Actor, Json, Running, skip, syscall};
use rustix::process::Signal;
use serde_json::json;
use tracer_core::model::{Cause, CulpritKind, Gate, Risk};
use tracer_diagnosis::thresholds::{LIVE_DEBOUNCE, REACTION_TIME};
use xtask::lab::layout::IMAGE;
use xtask::lab::{PodSpec, Service};

use crate::stage::expected::{at, blocks, delays, named, process};
use crate::stage::{Pod, Trial, node, on_shared_node};

/// Longer than any test, so that only the test ends the wait.
const LONG_GRACE_SECONDS: u32 = 600;
/// Process 1 of a namespace gets no signal for which it has no handler.
pub const IGNORE_SIGTERM: &str = "exec sleep infinity";

#[test]
fn sigterm_is_ignored() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let spec = PodSpec::named("deaf").running(IGNORE_SIGTERM);
        let pod = Pod::start(spec.grace_seconds(LONG_GRACE_SECONDS));
        pod.delete();
        pod.await_stop_request();
        node::outlast(LIVE_DEBOUNCE);

        let waits = delays(
            Cause::GracePeriod,
            Gate::Containers,
            named(CulpritKind::Container, "app"),
        );
        for report in trial.ask(
            "A container ignores SIGTERM in its grace period",
            &pod,
            waits,
        ) {
            let finding = &report["pods"][0]["findings"][0];
            let seconds_left = finding.field("grace_left_ns").number() / 1_000_000_000;
            assert!(
                (1..=LONG_GRACE_SECONDS.into()).contains(&seconds_left),
                "{finding}"
            );
        }

        node::signal(pod.pid(), Signal::KILL);
        trial.sees_go(&pod);
    });
}

#[test]
fn a_sidecar_waits_its_turn() {
    on_shared_node(|| {
        let mut trial = Trial::seen_through_api();
        let polite = ["sh", "-c", "trap 'exit 0' TERM; sleep infinity & wait"];
        let proxy =
            json!({"name": "proxy", "image": IMAGE, "restartPolicy": "Always", "command": polite});
        let spec = PodSpec::named("meshed").spec("initContainers", json!([proxy]));
        let pod = Pod::start(
            spec.running(IGNORE_SIGTERM)
                .grace_seconds(LONG_GRACE_SECONDS),
        );
        pod.delete();
        pod.await_stop_request();
        node::outlast(LIVE_DEBOUNCE);

        let main = json!({"kind": CulpritKind::Container, "name": "app", "pid": pod.pid()});
        let waits = delays(Cause::GracePeriod, Gate::Containers, main).saying("proxy");
        for report in trial.ask("A native sidecar waits for the main container", &pod, waits) {
            let summary = report["pods"][0]["findings"][0]["summary"].text();
            assert!(!summary.contains("proxy"), "{summary}");
        }

        node::signal(pod.pid(), Signal::KILL);
        trial.sees_go(&pod);
    });
}

#[test]
fn a_prestop_hook_still_runs() {
    on_shared_node(|| {
        const HOOK: [&str; 2] = ["sleep", "9001"];
        let mut trial = Trial::seen_through_api();
        let spec = PodSpec::named("draining").grace_seconds(LONG_GRACE_SECONDS);
        let pod = Pod::start(
            spec.container("lifecycle", json!({"preStop": {"exec": {"command": HOOK}}})),
        );
        pod.delete();
        let hook = node::await_process(&HOOK);
        node::outlast(LIVE_DEBOUNCE);

        let runs = delays(Cause::PrestopHook, Gate::PreStop, process(hook));
        trial.ask("A preStop hook still runs", &pod, runs);

        node::signal(hook, Signal::KILL);
        trial.sees_go(&pod);
    });
}

#[test]
fn the_pod_cgroup_is_frozen() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = Pod::start(PodSpec::named("frozen").grace_seconds(1));
        let mut cgroups = pod.cgroups().into_iter();
        let Some(cgroup) = cgroups.find(|dir| dir.join("freezer.state").exists()) else {
            skip!("only the cgroup v1 freezer holds back SIGKILL, and this machine has none");
        };
        fs::write(cgroup.join("freezer.state"), "FROZEN").unwrap();
        pod.delete();
        pod.await_futile_sigkill();

        let frozen = blocks(
            Cause::Unkillable,
            Gate::Containers,
            at(CulpritKind::Cgroup, cgroup),
        );
        trial.ask(
            "The pod's cgroup is frozen",
            &pod,
            frozen.step(Risk::Reversible),
        );
        trial.step_frees(&pod);
    });
}

#[test]
fn a_process_is_in_uninterruptible_sleep() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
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
        pod.delete();
        pod.await_futile_sigkill();

        let asleep = blocks(
            Cause::Unkillable,
            Gate::Containers,
            at(CulpritKind::FileServer, &remote),
        );
        let fault = "A container waits for a FUSE server that does not answer";
        trial.ask(fault, &pod, asleep.saying("request_wait_answer"));

        drop(server);
        trial.sees_go(&pod);
    });
}

/// A process has entered the container's pid namespace, and its parent outside does not reap it.
#[test]
fn a_stopped_parent_does_not_reap_a_zombie() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = Pod::start(PodSpec::named("haunted").grace_seconds(1));
        let target = format!("--target={}", pod.pid());
        let nsenter = ["nsenter", &target, "--pid", "sleep", "9002"];
        let _running = Running::start(Command::new(nsenter[0]).args(&nsenter[1..]));
        node::await_process(&nsenter[3..]);
        let parent = node::await_process(&nsenter);
        node::signal(parent, Signal::STOP);
        pod.delete();
        pod.await_futile_sigkill();

        let unreaped = blocks(Cause::Unkillable, Gate::Containers, process(parent));
        let fault = "A stopped process does not reap its zombie in the container";
        trial.ask(fault, &pod, unreaped.step(Risk::Reversible));
        trial.step_frees(&pod);
    });
}

#[test]
fn a_running_parent_does_not_reap_a_zombie() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = Pod::start(PodSpec::named("neglected").grace_seconds(1));
        // The shell stays outside the namespace, and its child is born inside.
        let mut nsenter = Command::new("nsenter");
        nsenter.args([&format!("--target={}", pod.pid()), "--pid", "--no-fork"]);
        let _running = Running::start(nsenter.args(["sh", "-c", "sleep 9003 & exec sleep 9004"]));
        node::await_process(&["sleep", "9003"]);
        let parent = node::await_process(&["sleep", "9004"]);
        pod.delete();
        pod.await_futile_sigkill();

        let unreaped = blocks(Cause::Unkillable, Gate::Containers, process(parent));
        let fault = "A running process does not reap its zombie in the container";
        trial.ask(fault, &pod, unreaped.step(Risk::Destroys));
        trial.step_frees(&pod);
    });
}

/// kubelet kills what it finds in a pod's cgroup, so only a process that survives SIGKILL stays.
#[test]
fn a_stray_process_stays_in_the_pod_cgroup() {
    on_shared_node(|| {
        let mut trial = Trial::seen_through_api();
        let pod = Pod::start(PodSpec::named("squatted"));
        let remote = node::host_dir("strays-remote");
        let mut stray = Actor::named("stray");
        let mut server = Actor::named("fuse-server");
        let pid = stray.pid().to_string();
        for cgroup in pod.cgroups() {
            // A version 2 cgroup that hands controllers down takes no process itself.
            fs::write(cgroup.join("cgroup.procs"), &pid)
                .or_else(|_| {
                    fs::write(
                        node::make_dir(cgroup.join("stray")).join("cgroup.procs"),
                        &pid,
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
        pod.delete();
        node::await_log(
            Service::Kubelet,
            &[&pod.uid, "Failed to delete cgroup paths"],
        );
        node::outlast(REACTION_TIME);

        let asleep = blocks(
            Cause::Unkillable,
            Gate::Cgroup,
            at(CulpritKind::FileServer, &remote),
        );
        let fault = "A stray process in the pod's cgroup waits for a FUSE server";
        trial.ask(fault, &pod, asleep.saying("stray"));

        drop(server);
        stray.wait_for_exit();
        trial.sees_go(&pod);
    });
}
