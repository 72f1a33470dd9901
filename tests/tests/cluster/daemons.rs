//! Pods that are stuck because a part of the node is.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use podhold_tests::Json;
use rustix::process::Signal;
use serde_json::json;
use xtask::lab::layout::CNI_PLUGINS;
use xtask::lab::{Action, PodSpec, Service};

use crate::stage::{Deletion, Pod, View, node, on_own_node};

/// Deletes one of two pods while `service` is down.
fn assert_outage_is_blamed(service: Service, cause: &str) {
    let pod = Pod::start(
        PodSpec::named("deleted")
            .memory_volume("cache")
            .grace_seconds(1),
    );
    let bystander = Pod::start(PodSpec::named("bystander"));
    node::control(service, Action::Stop);

    let mut deletion = Deletion::seen_through_api(&pod);
    deletion.is_stuck_on(json!({"cause": cause}));
    for view in View::BOTH {
        view.why(&bystander)
            .assert_matches(json!({"state": "running"}));
    }

    node::control(service, Action::Start);
    deletion.finishes();
}

#[test]
fn kubelet_is_down() {
    on_own_node(|| assert_outage_is_blamed(Service::Kubelet, "kubelet_stalled"));
}

#[test]
fn containerd_is_down() {
    on_own_node(|| assert_outage_is_blamed(Service::Containerd, "runtime_unresponsive"));
}

#[test]
fn the_shim_is_stopped() {
    on_own_node(|| {
        let pod = Pod::start(PodSpec::named("shimless").grace_seconds(1));
        let shim = pod.shim_pid();
        node::signal(shim, Signal::STOP);

        let mut deletion = Deletion::seen_through_api(&pod);
        for finding in deletion.is_stuck_on(json!({"cause": "runtime_unresponsive"})) {
            assert!(
                finding["next_step"].text().contains(&shim.to_string()),
                "{finding:#}"
            );
        }

        node::signal(shim, Signal::CONT);
        deletion.finishes();
    });
}

/// Makes the bridge plugin run `misbehaviour` on DEL, for as long as the returned file exists.
fn break_cni_del(misbehaviour: &str) -> PathBuf {
    let plugin = Path::new(CNI_PLUGINS).join("bridge");
    let real = fs::read_link(&plugin).unwrap();
    let switch = node::make_file(node::host_dir("cni").join("broken"));
    let script = format!(
        "#!/bin/sh\nwhile [ $CNI_COMMAND = DEL ] && [ -e {} ]; do {misbehaviour}; done\nexec {}\n",
        switch.display(),
        real.display()
    );
    fs::remove_file(&plugin).unwrap();
    fs::write(&plugin, script).unwrap();
    fs::set_permissions(&plugin, Permissions::from_mode(0o755)).unwrap();
    switch
}

fn assert_network_teardown_is_blamed(misbehaviour: &str) {
    let pod = Pod::start(
        PodSpec::named("networked")
            .memory_volume("cache")
            .grace_seconds(1),
    );
    let switch = break_cni_del(misbehaviour);

    let mut deletion = Deletion::seen_on_node(&pod);
    deletion.is_stuck_on(json!({"cause": "network_teardown", "phase": "sandbox"}));

    fs::remove_file(switch).unwrap();
    deletion.finishes();
}

#[test]
fn cni_del_fails() {
    on_own_node(|| {
        assert_network_teardown_is_blamed(r#"echo '{"code": 11, "msg": "no agent"}'; exit 1"#);
    });
}

#[test]
fn cni_del_hangs() {
    on_own_node(|| assert_network_teardown_is_blamed("sleep 1"));
}
