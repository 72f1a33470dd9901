//! Pods whose volumes resist removal although no process holds them.

use std::fs::File;
use std::path::{Path, PathBuf};

use podhold_tests::{Actor, Json};
use rustix::mount::mount_bind;
use serde_json::json;
use tracer_core::model::{Cause, CulpritKind, Gate, Risk};
use tracer_diagnosis::thresholds::{LIVE_DEBOUNCE, REACTION_TIME};
use xtask::lab::PodSpec;

use crate::stage::expected::{Finding, at, blocks};
use crate::stage::node::{self, KUBELET_ROOT, execute, make_dir, make_file};
use crate::stage::{Disk, Pod, Trial, View, on_own_node, on_shared_node};

fn start_with_disk_volume(name: &str) -> Pod {
    Pod::start(PodSpec::named(name).disk_volume("data"))
}

fn start_with_memory_volume(name: &str) -> Pod {
    Pod::start(PodSpec::named(name).memory_volume("data"))
}

fn mount_is_in_the_way(cause: Cause, mount: &Path) -> Finding {
    blocks(cause, Gate::Volumes, at(CulpritKind::Mount, mount)).step(Risk::Destroys)
}

#[test]
fn a_host_directory_is_mounted_under_a_disk_volume() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = start_with_disk_volume("nested");
        let precious = make_file(node::host_dir("nested").join("precious"));
        let nested = make_dir(pod.empty_dir("data").join("host"));
        mount_bind(precious.parent().unwrap(), &nested).unwrap();
        pod.delete();
        pod.await_volume_errors();

        let finding = mount_is_in_the_way(Cause::NestedMount, &nested).saying("DATA LOSS");
        trial.ask(
            "A directory of the node is mounted inside an emptyDir",
            &pod,
            finding,
        );
        assert!(!precious.exists(), "the warning is not true");
        trial.step_frees(&pod);
    });
}

/// A bind that is not recursive shows the volume's directory without its mount.
#[test]
fn a_bind_mount_covers_the_pods_directory() {
    on_own_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = start_with_memory_volume("covered");
        mount_bind(pod.dir(), pod.dir()).unwrap();
        pod.delete();
        pod.await_volume_errors();

        let covered = mount_is_in_the_way(Cause::CoveredMount, &pod.dir());
        trial.ask("A bind mount covers the pod's directory", &pod, covered);
        trial.step_frees(&pod);
    });
}

/// The umount works, and the removal of the directory is refused.
#[test]
fn kubelets_root_has_a_private_copy() {
    on_own_node(|| {
        let mut trial = Trial::seen_on_node();
        let spec = PodSpec::named("aliased").memory_volume("data");
        let pod = Pod::start(spec.spec("automountServiceAccountToken", false.into()));
        let alias = make_dir("/run/alias".into());
        execute(&[
            &"mount",
            &"--rbind",
            &"--make-rprivate",
            &KUBELET_ROOT,
            &alias,
        ]);
        pod.delete();
        pod.await_volume_errors();

        let copy = alias.join(pod.empty_dir("data").strip_prefix(KUBELET_ROOT).unwrap());
        let second = mount_is_in_the_way(Cause::SecondMount, &copy).saying("lasting_fix");
        trial.ask(
            "A volume is also a mount point under a second path",
            &pod,
            second,
        );
        trial.step_frees(&pod);
    });
}

#[test]
fn a_loop_device_is_backed_by_a_file_in_a_memory_volume() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = start_with_memory_volume("looped");
        let image = pod.empty_dir("data").join("image");
        File::create(&image).unwrap().set_len(1 << 20).unwrap();
        let disk = Disk::attach(&image);
        pod.delete();
        pod.await_volume_errors();

        let held = blocks(
            Cause::Held,
            Gate::Volumes,
            at(CulpritKind::Device, &disk.device),
        );
        trial.ask(
            "A loop device holds a file in a volume",
            &pod,
            held.step(Risk::Destroys),
        );
        trial.step_frees(&pod);
    });
}

#[test]
fn a_file_is_immutable() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let pod = start_with_disk_volume("immutable");
        let file = make_file(pod.empty_dir("data").join("sealed"));
        execute(&[&"chattr", &"+i", &file]);
        pod.delete();
        pod.await_volume_errors();

        let sealed = blocks(
            Cause::Undeletable,
            Gate::Volumes,
            at(CulpritKind::File, &file),
        );
        trial.ask(
            "A file in an emptyDir is immutable",
            &pod,
            sealed.step(Risk::Reversible),
        );
        trial.step_frees(&pod);
    });
}

/// A pod with a FUSE mount inside its emptyDir, and that mount's server.
fn start_with_fuse_mount(name: &str) -> (Pod, PathBuf, Actor) {
    let pod = start_with_disk_volume(name);
    let remote = make_dir(pod.empty_dir("data").join("remote"));
    let mut server = Actor::named("fuse-server");
    server.serve_fuse(&remote);
    (pod, remote, server)
}

fn server_is_in_the_way(cause: Cause, mount: &Path) -> Finding {
    blocks(cause, Gate::Volumes, at(CulpritKind::FileServer, mount)).step(Risk::Destroys)
}

#[test]
fn a_fuse_server_hangs() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let (pod, remote, mut server) = start_with_fuse_mount("fuse-hung");
        server.stop_answering_fuse();
        pod.delete();
        pod.await_status("phase", "Succeeded");
        server.wait_for_hung_fuse_caller();
        node::outlast(REACTION_TIME + LIVE_DEBOUNCE);

        let hung = server_is_in_the_way(Cause::HungFilesystem, &remote);
        trial.ask(
            "The server of a FUSE mount inside an emptyDir hangs",
            &pod,
            hung,
        );
        trial.step_frees(&pod);
    });
}

#[test]
fn a_fuse_server_has_died() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let (pod, remote, server) = start_with_fuse_mount("fuse-dead");
        drop(server);
        pod.delete();
        pod.await_volume_errors();

        let broken = server_is_in_the_way(Cause::BrokenMount, &remote);
        trial.ask(
            "The server of a FUSE mount inside an emptyDir has died",
            &pod,
            broken,
        );
        trial.step_frees(&pod);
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
