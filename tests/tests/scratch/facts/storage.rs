//! Volumes, claims, drivers, disks and devices.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use podhold_tests::{Actor, skip};
use rustix::mount::{MountFlags, mount_remount};
use serde_json::json;
use tracer_core::model::{Fd, Name};
use tracer_core::node::observation::{Disk, HoldOwner, StateFault, Survey};
use tracer_core::node::source::Scanner;
use tracer_ebpf::{LinuxHost, NodeOptions, NodeScanner, ScanPrograms};

use super::{mount_at, node_path, options, pid, scan, scanner, survey};
use crate::stage::{
    CSI_DRIVER, CsiVolume, LoopDevice, Node, make_dir, make_file, mount_new_disk, mounts,
    start_csi_driver,
};

#[test]
fn a_volumes_state_file_is_present_damaged_or_missing() {
    let node = Node::new();
    let volume = CsiVolume::mounted(&node, &node.pod("web"));
    let file = volume.mount.with_file_name("vol_data.json");
    let mut scanner = scanner(&node);
    let mut state = || {
        let survey = scanner.survey();
        assert_eq!(survey.gaps, []);
        let volume = &survey.directories.values().next().unwrap().volumes[0];
        (volume.csi.clone().map(|csi| csi.driver), volume.state_fault)
    };
    assert_eq!(state(), (Some(Name::new(CSI_DRIVER)), None));
    for text in [
        "",
        r#"{"driverName": "a", "volumeH"#,
        r#"{"driverName": "a"}"#,
    ] {
        fs::write(&file, text).unwrap();
        assert_eq!(state(), (None, Some(StateFault::Damaged)), "{text}");
    }
    fs::remove_file(&file).unwrap();
    assert_eq!(state(), (None, Some(StateFault::Missing)));
    fs::create_dir(&file).unwrap();
    assert_eq!(state(), (None, Some(StateFault::Damaged)));
}

#[test]
fn a_staged_volume_is_found_without_its_pod_and_is_not_entered() {
    let node = Node::new();
    let pod = node.pod("web");
    let volume = CsiVolume::unmounted(&node, &pod);
    fs::remove_dir_all(&pod.dir).unwrap();
    let old = make_dir(
        node.root
            .join("plugins/kubernetes.io/csi/pv/data/globalmount"),
    );
    let mut server = Actor::start();
    server.serve_fuse(&volume.global);
    server.stop_answering_fuse();
    let staged = survey(&node).staged_volumes.into_iter();
    let staged: Vec<_> = staged
        .map(|it| (it.path, it.csi.map(|csi| csi.driver)))
        .collect();
    assert_eq!(
        staged,
        [
            (node_path(&volume.global), Some(Name::new(CSI_DRIVER))),
            (node_path(old), None)
        ]
    );
}

#[test]
fn prepared_claims_come_from_kubelets_checkpoint() {
    let node = Node::new();
    let pod = node.pod("web");
    let write = |entries| {
        let data = json!({"kind": "DRACheckpoint", "ClaimInfoStateList": entries}).to_string();
        make_file(
            node.root.join("dra_manager_state"),
            json!({"Data": data, "Checksum": 1}).to_string(),
        )
    };
    write(json!([{
        "ClaimUID": "c1", "ClaimName": "gpu", "Namespace": "shop",
        "PodUIDs": {&pod.uid: {}}, "DriverState": {"gpu.example.com": {"Devices": null}},
    }]));
    let mut scanner = scanner(&node);
    let [claim] = &scanner.survey().prepared_claims[..] else {
        panic!("not one claim");
    };
    assert_eq!(
        (
            claim.namespace.as_str(),
            claim.name.as_str(),
            claim.drivers[0].as_str(),
            claim.pods[0].as_str()
        ),
        ("shop", "gpu", "gpu.example.com", &*pod.uid)
    );
    let file = write(json!(null));
    let survey = scanner.survey();
    assert_eq!((survey.prepared_claims.len(), survey.gaps), (0, Vec::new()));
    fs::write(file, "{").unwrap();
    assert!(
        scanner.survey().gaps[0]
            .to_string()
            .contains("dra_manager_state")
    );
}

#[test]
fn a_driver_is_the_process_behind_its_socket_until_that_has_gone() {
    let node = Node::new();
    let (csi, dra) = (Name::new(CSI_DRIVER), Name::new("gpu.example.com"));
    let registry = make_dir(node.root.join("plugins_registry"));
    let (csi_driver, mut dra_driver, mut registrar) =
        (start_csi_driver(&node), Actor::start(), Actor::start());
    registrar.listen(&registry.join(format!("{CSI_DRIVER}-reg.sock")));
    let socket = make_dir(node.root.join("plugins/gpu.example.com")).join("dra.sock");
    dra_driver.listen(&socket);
    let mut scanner = scanner(&node);
    let mut drivers = || {
        let (_, found) = scan(&mut scanner, |_, plan| {
            plan.csi_drivers.insert(csi.clone());
            plan.dra_drivers.insert(dra.clone());
        });
        (
            Vec::from_iter(found.driver_processes.into_values()),
            Vec::from_iter(found.missing_drivers.into_keys()),
        )
    };
    assert_eq!(
        drivers(),
        (vec![pid(&csi_driver), pid(&dra_driver)], vec![])
    );
    drop((csi_driver, dra_driver));
    fs::remove_file(socket).unwrap();
    assert_eq!(drivers(), (vec![], vec![csi.clone(), dra.clone()]));

    let mut updated = Actor::start();
    updated.listen(&registry.join("gpu.example.com-9f00-reg.sock"));
    assert_eq!(drivers(), (vec![], vec![csi.clone()]));
}

fn disk_at(survey: &Survey, path: &std::path::Path) -> Disk {
    let id = mount_at(survey, path).id;
    survey
        .disks
        .iter()
        .find(|disk| disk.mount == id)
        .unwrap()
        .clone()
}

#[test]
fn a_disk_is_full_once_root_cannot_write_and_read_only_once_it_has_aborted() {
    let node = Node::new();
    let pods = node.root.join("pods");
    mount_new_disk(&node, &pods);
    let mut scanner = scanner(&node);
    let healthy = disk_at(&scanner.survey(), &pods);
    assert!(
        !healthy.is_read_only
            && healthy.free_bytes > Some(1 << 20)
            && healthy.free_inodes > Some(100)
    );

    let mut filler = File::create(pods.join("filler")).unwrap();
    while filler.write_all(&[0; 1024]).is_ok() {}
    drop(filler);
    let full = disk_at(&scanner.survey(), &pods);
    assert!(
        !full.is_read_only && full.free_bytes.unwrap() < 16 << 10,
        "{full:?}"
    );

    mount_remount(&pods, MountFlags::empty(), "abort").unwrap();
    assert!(File::create(pods.join("more")).is_err());
    assert!(disk_at(&scanner.survey(), &pods).is_read_only);
}

#[test]
fn the_runtimes_disk_is_found_by_its_configuration() {
    let node = Node::new();
    let (root, socket) = (
        mounts::tmpfs(node.scratch.join("data")),
        node.scratch.join("cri.sock"),
    );
    let config = make_file(
        node.scratch.join("config.toml"),
        format!("root = '{}'", root.display()),
    );
    let mut runtime = Actor::posing_as(&["containerd", "--config", config.to_str().unwrap()]);
    runtime.listen(&socket);
    let options = NodeOptions {
        runtime_endpoint: Some(socket),
        ..options(&node)
    };
    let mut scanner = NodeScanner::new(
        Arc::new(LinuxHost::locate(&options).unwrap()),
        ScanPrograms::load(),
    );

    mount_remount(&root, MountFlags::BIND | MountFlags::RDONLY, "").unwrap();
    let survey = scanner.survey();
    assert_eq!(
        (survey.runtime_pid, survey.disks.len()),
        (Some(pid(&runtime)), 2)
    );
    assert!(
        !disk_at(&survey, &root).is_read_only,
        "only kubelet's view of it is"
    );
    drop(runtime);
    mount_remount(&root, MountFlags::RDONLY, "").unwrap();
    assert!(disk_at(&scanner.survey(), &root).is_read_only);
}

#[test]
fn pressure_is_read_where_the_kernel_gives_it() {
    if fs::read("/proc/pressure/io").is_err() {
        skip!("this kernel has no pressure stall information");
    }
    let pressure = survey(&Node::new()).pressure;
    assert!(
        matches!((pressure.cpu, pressure.io), (Some(0..=100), Some(0..=100))),
        "{pressure:?}"
    );
}

#[test]
fn a_device_is_used_by_a_descriptor_and_by_a_device_on_top() {
    let node = Node::new();
    let (disk, other) = (LoopDevice::blank(&node), LoopDevice::blank(&node));
    let on_top = LoopDevice::attach(&disk.path);
    let (mut user, mut bystander) = (Actor::named("backup"), Actor::start());
    let fd = user.open(&disk.path);
    bystander.open(&other.path);
    let link = node.outside("volumeDevices").join("by-id");
    symlink(&disk.path, &link).unwrap();
    let (_, inspection) = scan(&mut scanner(&node), |_, plan| {
        plan.device_files = vec![node_path(&link), node_path("/dev/null")];
    });
    let users: Vec<_> = inspection
        .device_users
        .into_iter()
        .map(|it| (it.path, it.owner))
        .collect();
    let process = HoldOwner::Process {
        pid: pid(&user),
        comm: Name::new("backup"),
        fd: Some(Fd(fd as u32)),
    };
    for owner in [process, HoldOwner::Kernel(node_path(&on_top.path))] {
        assert!(users.contains(&(node_path(&disk.path), owner)), "{users:?}");
    }
    // Another test's search for a free loop device may have it open for a moment.
    assert!(
        users.iter().all(|(path, _)| *path == node_path(&disk.path)),
        "{users:?}"
    );
}
