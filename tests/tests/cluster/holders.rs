//! Pods that are stuck because a process holds one of their mounts.

use std::path::{Path, PathBuf};

use podhold_tests::{Actor, Json, eventually, run};
use serde_json::{Value, json};
use xtask::lab::layout::NODE_NAME;
use xtask::lab::{PodSpec, Service};

use crate::healthy::assert_whole;
use crate::stage::node::{self, make_file};
use crate::stage::{Deletion, Pod, View, on_own_node, on_shared_node, podhold};

/// A process of the node that keeps a new file in `dir` open.
pub fn hold(dir: &Path) -> Actor {
    let mut holder = Actor::named("holder");
    holder.open(make_file(dir.join("held")));
    holder
}

#[track_caller]
fn assert_blames_only(findings: &[Value], pid: i32) {
    for finding in findings {
        finding["holders"]
            .only(json!({"blocking": true}))
            .assert_matches(json!({"pid": pid}));
    }
}

/// A pod that keeps `file` open through its own copy of kubelet's mounts, as log shippers do.
fn start_log_shipper(file: &Path) -> Pod {
    let pods = Path::new(node::KUBELET_ROOT).join("pods");
    let script = format!(
        "exec 3< {}; trap 'exit 0' TERM; sleep infinity 3<&- & wait",
        file.display()
    );
    let mount = json!([{"name": "pods", "mountPath": pods, "mountPropagation": "HostToContainer"}]);
    let shipper = Pod::start(
        PodSpec::named("shipper")
            .volume("pods", json!({"hostPath": {"path": pods}}))
            .container("volumeMounts", mount)
            .running(&script),
    );
    let descriptor = PathBuf::from(format!("/proc/{}/fd/3", shipper.pid()));
    eventually("the shipper to open the file", || {
        descriptor.read_link().ok()
    });
    shipper
}

#[test]
fn another_pod_holds_a_memory_volume() {
    on_own_node(|| {
        let pod = Pod::start(PodSpec::named("web-0").memory_volume("cache"));
        let volume = pod.empty_dir("cache");
        let shipper = start_log_shipper(&make_file(volume.join("app.log")));
        let pid = shipper.pid();
        let holder = json!({"kind": "fd", "fd": 3, "pid": pid, "pod": shipper.identity(), "container": "app"});
        let held = json!({"cause": "held", "blocking": true, "path": volume, "holders": [holder]});
        let mut watch = View::Node.watch(&["--calls"]);

        pod.delete();
        node::await_log(
            Service::Kubelet,
            &[&pod.uid, "UnmountVolume.TearDown failed"],
        );

        let text = run(&mut podhold(&["why"])).exits(1);
        eprintln!("{text}");
        text.says("default/web-0")
            .says("\"cache\"")
            .says("default/shipper")
            .says(&format!("pid {pid}"));
        let listed = run(&mut podhold(&["why", "-o", "json"])).exits(1).json();
        let verdict = listed["pods"].only(json!({}));
        verdict.assert_matches(pod.identity());
        verdict.assert_matches(json!({"state": "stuck", "phase": "volumes", "findings": [held]}));
        assert_blames_only(
            &[verdict["findings"].only(json!({"cause": "held"})).clone()],
            pid,
        );

        let traced = pod.record("finding", held);
        let retried = watch.wait_until("with three attempts", |record| {
            record.matches(&traced) && record["call"]["attempts"].as_u64() >= Some(3)
        });
        retried.assert_matches(
            json!({"basis": "observed", "call": {"op": "umount", "error": "EBUSY"}}),
        );

        shipper.delete();
        pod.await_gone();
        assert_whole(&watch.wait_for(pod.record("teardown", json!({"name": "web-0"}))));
        let records = watch.interrupt().records;
        let unmounts = |error| {
            records.all(pod.record(
                "call",
                json!({"op": "umount", "path": volume, "error": error}),
            ))
        };
        assert!(unmounts(json!("EBUSY")).len() >= 3);
        assert_eq!(unmounts(Value::Null).len(), 1);
        records.assert_matches(json!([
            pod.record("finding", json!({"cause": "held", "cleared": true}))
        ]));
    });
}

#[test]
fn a_process_holds_the_rootfs() {
    on_shared_node(|| {
        let pod = Pod::start(PodSpec::named("held-rootfs"));
        let rootfs = pod.bundle().join("rootfs");
        let holder = hold(&rootfs);

        let mut deletion = Deletion::seen_through_api(&pod);
        let findings =
            deletion.is_stuck_on(json!({"cause": "held", "phase": "rootfs", "path": rootfs}));
        assert_blames_only(&findings, holder.pid());
        let without_api = View::Node.why(&pod);
        assert_blames_only(
            &[without_api["findings"]
                .only(json!({"path": rootfs}))
                .clone()],
            holder.pid(),
        );

        drop(holder);
        deletion.finishes();
    });
}

/// Deletes a pod whose bind mount `mount` is held. Every process on the node uses the same disk,
/// and a bystander uses the very same directory through `source`.
fn assert_only_the_mounts_holder_is_blamed(pod: &Pod, mount: &Path, source: &Path) {
    let _bystander = hold(source);
    let mut holder = Actor::named("holder");
    holder.chdir(mount);

    let mut deletion = Deletion::seen_on_node(pod);
    let held =
        json!({"cause": "held", "phase": "volumes", "path": mount, "holders": [{"kind": "cwd"}]});
    assert_blames_only(&deletion.is_stuck_on(held), holder.pid());

    drop(holder);
    deletion.finishes();
}

#[test]
fn a_process_holds_a_sub_path() {
    on_shared_node(|| {
        let part = json!({"name": "data", "mountPath": "/part", "subPath": "part"});
        let pod = Pod::start(
            PodSpec::named("held-sub-path")
                .disk_volume("data")
                .mount(part),
        );
        let mount = pod.dir().join("volume-subpaths/data/app/1");
        assert_only_the_mounts_holder_is_blamed(&pod, &mount, &pod.empty_dir("data").join("part"));
    });
}

#[test]
fn a_process_holds_a_local_volume() {
    on_shared_node(|| {
        let source = node::host_dir("local");
        create_bound_local_volume("local", &source);
        let claim = json!({"persistentVolumeClaim": {"claimName": "local"}});
        let pod = Pod::start(PodSpec::named("held-local-volume").volume("data", claim));
        assert_only_the_mounts_holder_is_blamed(
            &pod,
            &pod.volume("local-volume", "local"),
            &source,
        );
    });
}

fn create_bound_local_volume(name: &str, source: &Path) {
    let this_node =
        json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]});
    let (size, modes) = (json!({"storage": "1Mi"}), json!(["ReadWriteOnce"]));
    let volume = json!({
        "accessModes": modes,
        "capacity": size,
        "local": {"path": source},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [this_node]}]}},
    });
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    for (kind, spec) in [
        ("PersistentVolume", volume),
        ("PersistentVolumeClaim", claim),
    ] {
        node::create(
            &json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
        );
    }
    node::await_object(&format!("pvc/{name}"), "jsonpath={.status.phase}=Bound");
}

#[test]
fn a_running_pod_is_told_what_would_block_it() {
    on_shared_node(|| {
        let pod = Pod::start(PodSpec::named("would-block").memory_volume("cache"));
        let holder = hold(&pod.empty_dir("cache"));

        for view in View::BOTH {
            let verdict = view.why(&pod);
            verdict.assert_matches(json!({"state": "running"}));
            let finding = verdict["findings"].only(json!({}));
            finding.assert_matches(json!({"cause": "held", "path": pod.empty_dir("cache")}));
            assert_blames_only(std::slice::from_ref(finding), holder.pid());
        }
    });
}
