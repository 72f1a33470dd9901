//! Pods whose volumes resist removal although nobody holds them.

use std::fs::File;
use std::path::Path;

use podhold_tests::{Actor, Json};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use serde_json::json;
use xtask::lab::PodSpec;

use crate::stage::node::{self, make_dir, make_file};
use crate::stage::{CsiDriver, Deletion, Mounting, Pod, View, on_shared_node};

fn start_with_disk_volume(name: &str) -> Pod {
    Pod::start(PodSpec::named(name).disk_volume("data"))
}

#[test]
fn a_host_directory_is_mounted_under_a_disk_volume() {
    on_shared_node(|| {
        let pod = start_with_disk_volume("nested");
        let precious = make_file(node::host_dir("nested").join("precious"));
        let nested = make_dir(pod.empty_dir("data").join("host"));
        mount_bind(precious.parent().unwrap(), &nested).unwrap();

        let mut deletion = Deletion::seen_on_node(&pod);
        for finding in deletion.is_stuck_on(json!({"cause": "nested_mount", "phase": "volumes"})) {
            assert!(
                finding["next_step"]
                    .text()
                    .contains(nested.to_str().unwrap()),
                "{finding:#}"
            );
            assert!(
                finding.to_string().contains("deletes"),
                "no warning in {finding:#}"
            );
        }
        // The warning is true.
        node::await_removal(&precious);

        unmount(&nested, UnmountFlags::DETACH).unwrap();
        deletion.finishes();
    });
}

fn set_immutable(path: &Path, immutable: bool) {
    let file = File::open(path).unwrap();
    let mut flags = ioctl_getflags(&file).unwrap();
    flags.set(IFlags::IMMUTABLE, immutable);
    ioctl_setflags(&file, flags).unwrap();
}

#[test]
fn a_file_is_immutable() {
    on_shared_node(|| {
        let pod = start_with_disk_volume("immutable");
        let file = make_file(pod.empty_dir("data").join("sealed"));
        set_immutable(&file, true);

        let mut deletion = Deletion::seen_on_node(&pod);
        for finding in deletion.is_stuck_on(json!({"cause": "undeletable", "path": file})) {
            assert!(
                finding["next_step"].text().contains("chattr -i"),
                "{finding:#}"
            );
        }

        set_immutable(&file, false);
        deletion.finishes();
    });
}

#[test]
fn a_fuse_server_hangs_and_then_dies() {
    on_shared_node(|| {
        let pod = start_with_disk_volume("fused");
        let remote = make_dir(pod.empty_dir("data").join("remote"));
        let mut server = Actor::named("fuse-server");
        server.serve_fuse(&remote);
        server.stop_answering_fuse();

        let mut deletion = Deletion::seen_on_node(&pod).tolerating("nested_mount");
        deletion.is_stuck_on(json!({"cause": "hung_filesystem", "path": remote}));

        drop(server);
        deletion.is_stuck_on(json!({"cause": "broken_mount", "path": remote}));

        unmount(&remote, UnmountFlags::DETACH).unwrap();
        deletion.finishes();
    });
}

#[test]
fn the_csi_driver_is_gone() {
    on_shared_node(|| {
        const DRIVER: &str = "tmpfs.csi.example.com";
        let driver = CsiDriver::install(DRIVER, Mounting::Works);
        let pod = Pod::start(PodSpec::named("driverless").volume("data", driver.volume()));
        View::Node
            .why(&pod)
            .assert_matches(json!({"state": "running", "findings": []}));
        drop(driver);

        let mut deletion = Deletion::seen_on_node(&pod);
        for finding in deletion.is_stuck_on(json!({"cause": "csi_unavailable", "phase": "volumes"}))
        {
            assert!(finding["summary"].text().contains(DRIVER), "{finding:#}");
            assert!(
                !finding["next_step"].to_string().contains("umount"),
                "{finding:#}"
            );
        }

        let _driver = CsiDriver::start(DRIVER, Mounting::Works);
        deletion.finishes();
    });
}

#[test]
fn removing_200_000_files_is_slow_and_takes_few_records() {
    on_shared_node(|| {
        const MOST_RECORDS: usize = 100;
        let pod = start_with_disk_volume("crowded");
        let volume = pod.empty_dir("data");
        for index in 0..200_000 {
            File::create(volume.join(index.to_string())).unwrap();
        }
        let mut watch = View::Node.watch(&[&pod.uid]);

        pod.delete();
        let slow =
            watch.wait_for(pod.record("finding", json!({"cause": "slow", "effect": "delays"})));
        assert!(slow["files_per_second"].as_f64() > Some(0.0), "{slow}");
        watch.wait_for(pod.record("teardown", json!({})));

        let records = watch.interrupt().records;
        assert!(
            records.items().len() <= MOST_RECORDS,
            "{} records",
            records.items().len()
        );
        records.assert_none(json!({"blocking": true}));
    });
}
