//! What is not reported, and what is although podhold did not know of it at its start.

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, Json, Watch, syscall};
use rustix::io::Errno;
use serde_json::json;

use super::{Trace, drain, open, umount, unlink};
use crate::stage::{PodCgroup, make_file, mounts, random_uid};

#[test]
fn unrelated_calls() {
    let mut trace = Trace::started();
    let scratch = &trace.node.scratch;
    for file in [
        scratch.join("plain"),
        scratch.join(format!("backup/pods/{}/volumes/file", trace.pod.uid)),
        scratch.join(format!("kubelet-old/pods/{}/etc-hosts", random_uid())),
        trace.node.root.join("cpu_manager_state"),
    ] {
        make_file(&file, "");
        trace.caller.must(open(&file));
        trace.caller.must(unlink(&file));
        assert_eq!(trace.caller.call(open(&file)), Err(Errno::NOENT));
    }
    trace
        .caller
        .must(umount(mounts::tmpfs(scratch.join("unrelated"))));
    trace.verify();
}

#[test]
fn a_containers_io_on_its_own_volumes() {
    let mut trace = Trace::prepare();
    let cgroup = PodCgroup::new(&trace.pod);
    let container = cgroup.start_container();
    container.admit(&trace.caller);
    let volumes = [trace.volume.clone(), trace.pod.disk_volume("scratch")];
    let inside = ["container/cache", "container/scratch"].map(|path| trace.node.outside(path));
    trace.caller.copy_mount_namespace(Propagation::Private);
    trace.start();
    for (volume, inside) in volumes.iter().zip(&inside) {
        trace.caller.bind(volume, inside);
        trace.caller.must(open(inside.join("data")));
        trace.caller.chdir(inside);
        trace.caller.must(unlink("data"));
        assert_eq!(trace.caller.call(open("data")), Err(Errno::NOENT));
    }
    trace.verify();
}

/// Under kind, several nodes share a kernel, and each spells its paths as the others do.
#[test]
fn the_calls_of_another_node_on_the_same_kernel() {
    let mut trace = Trace::prepare();
    let mut kubelet = Actor::named("kubelet");
    kubelet.copy_mount_namespace(Propagation::Private);
    let pods = trace.node.root.join("pods");
    kubelet.mount_tmpfs(&trace.node.root);
    let uid = random_uid();
    let volume = pods
        .join(&uid)
        .join("volumes/kubernetes.io~empty-dir/cache");
    let from_outside = format!("/proc/{}/root{}", kubelet.pid(), volume.display());
    std::fs::create_dir_all(from_outside).unwrap();
    kubelet.mount_tmpfs(&volume);
    let mut brief = Actor::named("umount");
    brief.join_mount_namespace(&kubelet);
    trace.start();

    let holder = kubelet.open(&volume);
    assert_eq!(brief.unmount(&volume), Err(Errno::BUSY));
    kubelet.close(holder);
    brief.unmount(&volume).unwrap();
    drop(brief);
    for directory in volume.ancestors().take(4) {
        let flags = libc::AT_REMOVEDIR;
        kubelet.must(syscall!(SYS_unlinkat, libc::AT_FDCWD, &directory, flags));
    }

    let records = drain(trace.watch.take().unwrap(), &trace.pod).records;
    records.assert_none(json!({"pod_uid": uid}));
}

#[test]
fn a_pod_that_appears_later_is_traced() {
    let mut trace = Trace::started();
    trace.pod = trace.node.pod("latecomer");
    let volume = trace.pod.memory_volume("cache");
    let data = volume.join("data");
    trace.expect(open(&data), "open", &data, None);
    trace.expect(umount(&volume), "umount", &volume, Some(Errno::BUSY));
    trace.verify();
}

#[test]
fn a_selector_leaves_out_other_pods() {
    let trace = Trace::prepare();
    let neighbour = trace.node.pod("web-1");
    let arguments = ["watch", "web-0", "--calls", "-o", "json"];
    let watch = Watch::start(&mut trace.node.podhold.command(&arguments));
    Actor::start().open(neighbour.dir.join("etc-hosts"));
    let records = drain(watch, &trace.pod).records;
    records.assert_none(json!({"pod_uid": neighbour.uid}));
}

#[test]
fn calls_are_left_out_unless_asked_for() {
    let mut trace = Trace::prepare();
    let mut watch = trace.node.podhold.watch();
    trace.caller.open(&trace.volume);
    mounts::assert_busy(&trace.volume);
    watch.wait_for(json!({"type": "finding"}));
    watch
        .interrupt()
        .records
        .assert_none(json!({"type": "call"}));
}
