//! Files and sockets that are not where kubeadm and containerd have them.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use podhold_tests::{Actor, Running, eventually};
use serde_json::json;
use tracer_core::model::Name;

use super::{host, node_path, pid, scan, scanner, survey};
use crate::stage::{CSI_DRIVER, Kubelet, Node, make_dir, make_file, mounts, random_hex};

#[test]
fn the_last_drop_in_of_kubelets_configuration_wins() {
    let node = Node::new();
    let setting = |socket| format!("containerRuntimeEndpoint: unix:///run/{socket}.sock");
    let config = make_file(node.scratch.join("config.yaml"), setting("main"));
    let drop_ins = node.outside("conf.d");
    make_file(drop_ins.join("10-first.conf"), setting("first"));
    make_file(drop_ins.join("20/nested.conf"), setting("nested"));
    make_file(drop_ins.join("30-other.conf"), "maxPods: 200");
    make_file(drop_ins.join("40-ignored.yaml"), setting("ignored"));
    let flags = [
        ("root-dir", &node.root),
        ("config", &config),
        ("config-dir", &drop_ins),
    ];
    let [root, config, drop_ins] = flags.map(|(flag, path)| format!("--{flag}={}", path.display()));
    let _kubelet = Kubelet::start_as(&node, &["kubelet", &root, &config, &drop_ins]);
    let endpoint = host(&node).runtime_endpoint().unwrap();
    assert_eq!(endpoint.path, node_path("/run/nested.sock"));
}

/// cri-dockerd [gives the plugin] no UID.
///
/// [gives the plugin]: https://github.com/Mirantis/cri-dockerd/blob/246bd65780eb7a9ed294192474d6015330aa8048/network/cni/cni.go#L496-L501
#[test]
fn cri_dockerds_cni_result_is_not_taken_for_a_later_pods_of_the_same_name() {
    let node = Node::new();
    mounts::tmpfs("/var/lib");
    // On an older kernel, tmpfs does not know when a file was made.
    crate::stage::mount_new_disk(&node, &node.logs);
    let pod = node.pod("web-0");
    let sandbox = random_hex(64);
    let result = json!({
        "kind": "cniCacheV1", "containerId": sandbox, "ifName": "eth0", "networkName": "cbr0",
        "cniArgs": [["K8S_POD_NAMESPACE", "shop"], ["K8S_POD_NAME", "web-0"]],
    });
    let file = format!("/var/lib/cni/cache/results/cbr0-{sandbox}-eth0");
    let file = make_file(file, result.to_string());
    let networks = survey(&node).networks;
    assert_eq!(networks.len(), 1);
    assert_eq!(
        (networks[0].uid.as_str(), networks[0].sandbox.as_str()),
        (&*pod.uid, &*sandbox)
    );

    let earlier = fs::metadata(&pod.logs).unwrap().created().unwrap() - Duration::from_secs(60);
    File::open(file).unwrap().set_modified(earlier).unwrap();
    assert!(survey(&node).networks.is_empty());
}

#[test]
fn a_driver_is_found_where_its_registrar_says() {
    let node = Node::new();
    let name = Name::new(CSI_DRIVER);
    let registration = make_dir(node.root.join("plugins_registry"));
    let registration = registration.join(format!("{CSI_DRIVER}-reg.sock"));
    let socket = make_dir(node.root.join("plugins/csi-nfsplugin")).join("csi.sock");
    let mut command = Command::new(env!("CARGO_BIN_EXE_registrar-stand-in"));
    command.arg(&registration).arg(CSI_DRIVER).arg(&socket);
    let _registrar = Running::start(command.stdin(Stdio::piped()));
    eventually("the registrar", || UnixStream::connect(&registration).ok());
    let mut driver = Actor::named("nfsplugin");
    driver.listen(&socket);

    let mut scanner = scanner(&node);
    let mut inspect = || {
        scan(&mut scanner, |_, plan| {
            _ = plan.csi_drivers.insert(name.clone())
        })
        .1
    };
    // A scan does not wait long for the registrar, and the next one has its answer.
    eventually("the registrar's answer", || {
        let inspection = inspect();
        assert!(inspection.missing_drivers.is_empty());
        (inspection.driver_processes[&name] == pid(&driver)).then_some(())
    });
    drop(driver);
    let reason = format!("nothing listens on {}", socket.display());
    assert_eq!(inspect().missing_drivers[&name], reason);
}
