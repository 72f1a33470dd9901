//! The daemon as it is shipped: under its systemd unit, and as the chart's DaemonSet.

use std::process::Command;

use podhold_tests::{Json, plugin_binary, podhold_binary, run};
use serde_json::{Value, json};
use tracer_core::model::{Basis, Cause, CulpritKind, Gate, Risk, State};
use tracer_diagnosis::thresholds::DRAIN_SIZE;
use xtask::deploy;
use xtask::node::NAME;

use crate::services::held_by;
use crate::stage::expected::{Expected, at, blocks, is_alarm};
use crate::stage::node::{self, Shipper, Undo, kubectl};
use crate::stage::{Answer, Pod, REQUEST_TIMEOUT, Unit, ask_daemon, on_node, spec};

/// The unit's restrictions must leave podhold its tree walk, its probes and the journal.
#[test]
fn the_systemd_unit_explains_a_pod() {
    on_node(|| {
        let pod = Pod::create(spec("watched").memory_volume("cache").disk_volume("work"));
        let unit = Unit::start();
        let mut records = unit.stream();
        pod.await_ready();

        let file = format!("{}/nested/ledger", pod.empty_dir("work"));
        let _flag = node::stage(
            &format!("install -D /dev/null {file}; chattr +i {file}"),
            &format!("chattr -i {file}"),
        );
        let immutable = blocks(
            Cause::Undeletable,
            Gate::Volumes,
            at(CulpritKind::File, &file),
        );
        let running = Expected::Exactly(State::Running, vec![immutable.step(Risk::Reversible)]);
        ask_daemon("immutable", &pod, running).run_step().exits(0);

        let shipper = Shipper::start(&pod.empty_dir("cache"));
        pod.delete();
        pod.await_volume_errors();
        let held = held_by(&shipper).with(json!({"basis": Basis::Observed}));
        ask_daemon("unit", &pod, held).step_frees(&pod);
        records.wait_for(json!({"type": "teardown", "pod_uid": pod.uid, "finished": true}));
        unit.assert_has_not_restarted();
    });
}

/// On one emulated CPU they queue behind each other, and run into the runtime's timeouts. There
/// are too few of them for podhold to take it for a drain.
#[test]
fn several_healthy_pods_go_without_an_alarm() {
    on_node(|| {
        let pods = Vec::from_iter((1..DRAIN_SIZE).map(|number| {
            let spec = spec(&format!("healthy-{number}")).memory_volume("cache");
            let is_odd = number % 2 == 1;
            Pod::create(if is_odd { Pod::under_crun(spec) } else { spec })
        }));
        pods.iter().for_each(|pod| pod.await_ready());
        let unit = Unit::start();
        let mut records = unit.stream();

        pods.iter().for_each(|pod| pod.delete());
        pods.iter().for_each(Pod::await_gone);
        for pod in &pods {
            records.wait_for(json!({"type": "teardown", "pod_uid": pod.uid, "finished": true}));
        }
        let records = Value::from(records.so_far().to_vec());
        let mut alarms = records.all(json!({"type": "finding", "cleared": false}));
        alarms.retain(|finding| is_alarm(finding));
        assert!(alarms.is_empty(), "{alarms:#?}");
        unit.assert_has_not_restarted();
    });
}

fn helm(arguments: &[&str]) -> Command {
    let mut helm = node::current().client(deploy::helm().unwrap());
    helm.arg("--namespace=podhold").args(arguments);
    helm
}

/// Installs the chart with its default rights and limits, and waits until the daemon is ready.
fn install_chart() -> [Undo; 2] {
    let image = concat!("registry.invalid/podhold:", env!("CARGO_PKG_VERSION"));
    node::current()
        .import_image(|archive| deploy::image::build(&podhold_binary(), image, archive))
        .unwrap();
    let mut delete_pods = node::current().kubectl();
    delete_pods.args(["delete", "pods", "--all", "-n=podhold", "--timeout=5m"]);
    let undo = [Undo(helm(&["uninstall", "podhold"])), Undo(delete_pods)];
    let patient = format!("--set=linux.extraArgs={{--request-timeout={REQUEST_TIMEOUT}}}");
    let mut install = helm(&["install", "--create-namespace", "podhold", &patient]);
    run(install.arg(deploy::chart())).exits(0);

    let name = node::poll("the DaemonSet's pod", || {
        let names = kubectl(&["get", "pods", "--namespace=podhold", "--output=name"]);
        Some(names.trim().strip_prefix("pod/")?.to_owned())
    });
    // There is no scheduler.
    let binding = json!({
        "apiVersion": "v1", "kind": "Binding", "target": {"kind": "Node", "name": NAME},
        "metadata": {"namespace": "podhold", "name": name},
    });
    node::create(&binding);
    node::await_object_in("podhold", &format!("pod/{name}"), "condition=Ready");
    undo
}

/// The DaemonSet's pod has neither `journalctl` nor a mount of the journal.
#[test]
fn the_daemon_set_explains_a_pod_through_the_plugin() {
    on_node(|| {
        let pod = Pod::create(spec("charted").memory_volume("cache"));
        let _release = install_chart();
        pod.await_ready();
        let shipper = Shipper::start(&pod.empty_dir("cache"));
        pod.delete();
        pod.await_volume_errors();

        let mut plugin = node::current().client(plugin_binary());
        let outcome = run(plugin.args(["why", &pod.name, "-o", "json"]));
        let held = held_by(&shipper).with(json!({"basis": Basis::Observed}));
        let answer = Answer::check("daemon-set", &pod, outcome, held);
        pod.await_event("TeardownStuck");
        answer.step_frees(&pod);
    });
}
