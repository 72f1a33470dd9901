//! A holder is named as an operator knows it.

use podhold_tests::Json;
use serde_json::json;

use super::{Scene, holder_of};
use crate::stage::{Confinement, Hierarchy, Naming, PidNamespace, PodCgroup, RuntimeState, mounts};

#[test]
fn by_its_pod_and_container() {
    let mut scene = Scene::new();
    let shipper = scene.node.pod("fluent-bit-x7k2p");
    let cgroup = PodCgroup::new(&shipper);
    let mut container = cgroup.start_container();
    RuntimeState::new(&mut scene.node).container(&shipper, &container);
    container.process.open(&scene.file);
    let expected = json!({
        "pid": container.process.pid(),
        "pod": {"uid": shipper.uid, "namespace": "shop", "name": "fluent-bit-x7k2p"},
        "container": "app",
    });
    scene.assert_blocked(expected, || drop(container));
}

#[test]
fn by_its_systemd_unit() {
    let scene = Scene::new();
    let cgroup = PodCgroup::of_kind(&scene.pod, Hierarchy::V2, Naming::Systemd("cri-containerd"));
    let holder = holder_of(&scene.file);
    cgroup.admit_to_unit(&holder, "backup.service");
    let expected = json!({"pid": holder.pid(), "unit": "backup.service", "pod": null});
    scene.assert_blocked(expected, || drop(holder));
}

#[test]
fn by_its_pid_in_podholds_own_pid_namespace() {
    let mut scene = Scene::new();
    let namespace = PidNamespace::new();
    let mut holder = namespace.actor();
    scene.node.podhold.confinement = Confinement::Inside(namespace);
    assert_ne!(holder.pid(), holder.outer_pid());
    holder.open(&scene.file);
    scene.assert_blocked_by(holder, "fd");
}

#[test]
fn by_its_outer_pid_when_it_has_a_pid_namespace_of_its_own() {
    let scene = Scene::new();
    let namespace = PidNamespace::new();
    let mut holder = namespace.actor();
    holder.open(&scene.file);
    scene.assert_blocked(json!({"pid": holder.outer_pid()}), || drop(holder));
}

/// Its number out there would mean another process, or none, in here.
#[test]
fn by_no_pid_when_it_is_outside_podholds_pid_namespace() {
    let mut scene = Scene::new();
    scene.node.podhold.confinement = Confinement::Inside(PidNamespace::new());
    let _holder = holder_of(&scene.file);
    for holder in scene.holders().items() {
        holder.assert_matches(json!({"pid": null}));
    }
    mounts::assert_busy(&scene.volume);
}
