//! Container layers and their disks. Under Wine, xtask's stand-in for virtdisk.dll lists a disk.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tracer_etw::live::ScratchDisk;

use crate::stage::{Node, Run, SHARE_ALL, UID, is_wine, open, write};

const SNAPSHOTTER: &str = r"runtime\root\io.containerd.snapshotter.v1.windows";
/// It maps each container to the snapshot whose number is its id.
const SNAPSHOT_INDEX: &[u8] = include_bytes!("../../../tracer-etw/tests/data/metadata.db");

fn run_with_disk_in(layer: &Path, node: &Node, arguments: &[&str]) -> Run {
    let disk = layer.join("sandbox.vhdx");
    write(&disk, "");
    let _attached = (!is_wine()).then(|| {
        fs::remove_file(&disk).unwrap();
        ScratchDisk::attach(&disk).unwrap()
    });
    let disk = disk.canonicalize().unwrap();
    Run::of(
        node.command(arguments)
            .env("PODHOLD_TEST_ATTACHED_DISK", disk),
    )
}

fn docker_layer(node: &Node) -> PathBuf {
    let (root, id) = (node.path(r"runtime\root"), node.container_id());
    let config = json!({"Name": format!("/k8s_app_web-0_shop_{UID}_0"), "State": {"Running": false, "Pid": 0}});
    write(
        &root.join("containers").join(&id).join("config.v2.json"),
        config.to_string(),
    );
    root.join("windowsfilter").join(id)
}

fn snapshot(node: &Node, number: u32) -> (String, PathBuf) {
    write(&node.path(SNAPSHOTTER).join("metadata.db"), SNAPSHOT_INDEX);
    (
        format!("{number:064x}"),
        node.path(SNAPSHOTTER)
            .join("snapshots")
            .join(number.to_string()),
    )
}

#[test]
fn dockers_attached_disk_is_named_with_its_container() {
    let node = Node::new();
    fs::remove_dir_all(node.pod()).unwrap();
    let finding =
        run_with_disk_in(&docker_layer(&node), &node, &["why"]).finding(0, "vhd_attached");
    assert!(finding["warning"].to_string().contains("kubelet 1.21"));
    let holder = &finding["holders"][0];
    assert_eq!(
        (&holder["pid"], &holder["kind"], &holder["container"]),
        (&json!(4), &json!("vhd"), &json!("app"))
    );
    assert!(holder["since"].is_string());
    let detach = finding["next_step"].as_str().unwrap();
    assert!(
        detach.starts_with("Dismount-DiskImage -ImagePath '")
            && detach.ends_with(r"\sandbox.vhdx'"),
        "{detach}"
    );
}

#[test]
fn a_running_containers_disk_is_harmless() {
    let node = Node::new();
    let app = node.process("app.exe");
    let _job = app.join_container(&node.container_id());
    let report = run_with_disk_in(&docker_layer(&node), &node, &["holders"]).json(0);
    let holder = &report["pods"][0]["holders"][0];
    assert_eq!(
        (&holder["kind"], &holder["blocking"]),
        (&json!("vhd"), &json!(false))
    );
}

#[test]
fn any_open_file_keeps_a_layer_from_being_renamed() {
    let node = Node::new();
    let file = docker_layer(&node).join("layerchain.json");
    write(&file, "");
    let scanner = node.holder("scanner.exe", open(&file, SHARE_ALL));
    fs::remove_dir_all(node.pod()).unwrap();
    let finding = node.run(&["why"]).finding(0, "held");
    assert_eq!(
        (&finding["phase"], &finding["holders"][0]["pid"]),
        (&json!("rootfs"), &json!(scanner.pid()))
    );
}

#[test]
fn containerds_attached_disk_only_leaks() {
    let node = Node::new();
    let (id, layer) = snapshot(&node, 130);
    node.add_bundle(&id, UID, "web-0");
    fs::remove_dir_all(node.pod()).unwrap();
    let run = run_with_disk_in(&layer, &node, &["why"]);
    assert_eq!(run.finding(0, "vhd_attached")["effect"], "leaks");
    assert_eq!(run.json(0)["pods"][0]["uid"], UID);
}

#[test]
fn a_container_in_a_virtual_machine_counts_as_running() {
    let node = Node::new();
    let (id, layer) = snapshot(&node, 130);
    node.add_bundle(&id, UID, "web-0");
    write(&layer.join(r"vm\sandbox.vhdx"), "");
    let report = run_with_disk_in(&layer, &node, &["why", "web-0"]).json(0);
    assert_eq!(report["pods"][0]["state"], "running");
}

#[test]
fn rke2_keeps_containerds_state_in_its_root() {
    let node = Node::new();
    let (id, layer) = snapshot(&node, 130);
    node.add_bundle(&id, UID, "web-0");
    fs::rename(
        node.path(r"runtime\state"),
        node.path(r"runtime\root\state"),
    )
    .unwrap();
    let report = run_with_disk_in(&layer, &node, &["holders", "web-0"]).json(0);
    assert_eq!(report["pods"][0]["holders"][0]["kind"], "vhd");
}

#[test]
fn a_leaked_disk_whose_pod_is_forgotten_is_still_mentioned() {
    let node = Node::new();
    fs::remove_dir_all(node.pod()).unwrap();
    let report = run_with_disk_in(&snapshot(&node, 12).1, &node, &["why"]).json(0);
    assert!(
        report["gaps"]
            .to_string()
            .contains(r"snapshots\\12\\sandbox.vhdx attached"),
        "{report:#}"
    );
}

#[test]
fn an_index_that_cannot_be_read_is_said() {
    let node = Node::new();
    fs::create_dir_all(snapshot(&node, 12).1).unwrap();
    write(
        &node.path(SNAPSHOTTER).join("metadata.db"),
        "something else",
    );
    assert!(
        node.run(&["why"]).json(0)["gaps"]
            .to_string()
            .contains("not a bbolt database")
    );
}

#[test]
fn dockers_own_log_file_is_its_pods() {
    let node = Node::new();
    docker_layer(&node);
    let log = node.path(&format!(
        r"runtime\root\containers\{0}\{0}-json.log",
        node.container_id()
    ));
    write(&log, "");
    let shipper = node.holder("shipper.exe", open(&log, SHARE_ALL));
    let report = node.run(&["holders", "web-0"]).json(0);
    assert_eq!(report["pods"][0]["holders"][0]["pid"], shipper.pid());
}
