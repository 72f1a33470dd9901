//! Pods whose CSI volume cannot be unpublished.

use std::fs;
use std::path::Path;

use podhold_tests::Json;
use podhold_tests::node_plugin::{Behaviour, REFUSAL};
use serde_json::json;
use tracer_core::model::{Basis, Cause, CulpritKind, Gate, Risk};
use tracer_diagnosis::thresholds::LIVE_DEBOUNCE;
use xtask::lab::Service;

use crate::holders::hold;
use crate::stage::expected::{at, blocks, delays, named, process};
use crate::stage::{Driver, PersistentVolume, Pod, Trial, View, node, on_own_node, on_shared_node};

/// A driver, and a running pod with one of its volumes. All have the name `name`.
pub fn start_with_volume(name: &str) -> (Driver, PersistentVolume, Pod) {
    let driver = Driver::csi(name);
    let volume = PersistentVolume::create(&driver, name);
    let pod = volume.start_pod();
    (driver, volume, pod)
}

#[test]
fn the_driver_answers_with_an_error() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let (driver, volume, pod) = start_with_volume("refused");
        driver.behave(Behaviour::UnpublishFails);
        pod.delete();
        pod.await_volume_errors();

        let fails = blocks(Cause::CsiError, Gate::Volumes, driver.culprit())
            .with(json!({"basis": Basis::Logged, "resource": {"volume": volume.name}}))
            .saying("NodeUnpublishVolume")
            .saying(REFUSAL);
        trial.ask("A CSI driver fails NodeUnpublishVolume", &pod, fails);

        driver.behave(Behaviour::Works);
        trial.sees_go(&pod);
    });
}

#[test]
fn the_driver_is_in_a_frozen_cgroup() {
    on_own_node(|| {
        let mut trial = Trial::seen_on_node();
        let (driver, _, pod) = start_with_volume("frozen");
        let controls = [("freezer.state", "FROZEN"), ("cgroup.freeze", "1")];
        let freeze = |(control, word)| {
            let mut cgroups = driver.pod.cgroups().into_iter();
            let cgroup = cgroups.find(|dir| dir.join(control).exists())?;
            fs::write(cgroup.join(control), word).unwrap();
            Some(cgroup)
        };
        let cgroup = controls.into_iter().find_map(freeze).expect("a freezer");
        pod.delete();
        node::await_log(Service::Kubelet, &[&pod.uid, "UnmountVolume started"]);
        node::outlast(LIVE_DEBOUNCE);

        let frozen = blocks(
            Cause::CsiError,
            Gate::Volumes,
            at(CulpritKind::Cgroup, cgroup),
        );
        trial.ask(
            "A CSI driver's pod is frozen",
            &pod,
            frozen.step(Risk::Reversible),
        );
        trial.step_frees(&pod);
    });
}

/// On a node that is busy with other teardowns, one timeout would be no fault.
#[test]
fn the_driver_does_not_answer() {
    on_own_node(|| {
        const CALL: &str = "NodeUnpublishVolume";
        let mut trial = Trial::seen_on_node();
        let (driver, _, pod) = start_with_volume("silent");
        let culprit = driver.culprit();
        driver.behave(Behaviour::UnpublishHangs);
        pod.delete();
        driver.await_call(CALL);
        node::outlast(LIVE_DEBOUNCE);

        let waits = delays(Cause::CsiError, Gate::Volumes, culprit.clone()).saying(CALL);
        for report in trial.ask(
            "A CSI driver has not answered for a few seconds",
            &pod,
            waits,
        ) {
            report["pods"][0]["gate"].assert_matches(json!({"owner": culprit}));
            report["pods"][0]["gate"].field("next_attempt_at");
        }

        node::await_log(
            Service::Kubelet,
            &[&pod.uid, "UnmountVolume.TearDown failed"],
        );
        node::outlast(LIVE_DEBOUNCE);
        let silent = blocks(Cause::CsiError, Gate::Volumes, culprit).saying(CALL);
        trial.ask(
            "A CSI driver has not answered within kubelet's timeout",
            &pod,
            silent,
        );

        driver.behave(Behaviour::Works);
        trial.sees_go(&pod);
    });
}

#[test]
fn the_driver_is_gone() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let (driver, _, pod) = start_with_volume("driverless");
        View::Node
            .why(&pod)
            .assert_matches(json!({"state": "running", "findings": []}));
        driver.uninstall();
        pod.delete();
        pod.await_volume_errors();

        let culprit = named(CulpritKind::CsiDriver, &driver.name);
        let gone = blocks(Cause::CsiUnavailable, Gate::Volumes, culprit);
        trial.ask("A CSI driver is removed before its pods", &pod, gone);

        driver.bring_back();
        trial.sees_go(&pod);
    });
}

/// The driver's error is only the symptom.
#[test]
fn the_driver_fails_because_the_mount_is_held() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let (_driver, volume, pod) = start_with_volume("published");
        let holder = hold(&pod.volume("csi", &volume.name).join("mount"));
        pod.delete();
        pod.await_volume_errors();

        let held = blocks(Cause::Held, Gate::Volumes, process(holder.pid())).step(Risk::Destroys);
        trial.ask(
            "A process holds a CSI volume, so its driver fails",
            &pod,
            held,
        );
        trial.step_frees(&pod);
    });
}

#[test]
fn a_file_was_written_under_the_mount() {
    on_shared_node(|| {
        let mut trial = Trial::seen_on_node();
        let (_driver, volume, pod) = start_with_volume("littered");
        let point = pod.volume("csi", &volume.name).join("mount");
        node::execute(&[&"umount", &point]);
        node::make_file(point.join("only-copy"));
        pod.delete();
        pod.await_volume_errors();

        let left = blocks(
            Cause::Undeletable,
            Gate::Volumes,
            at(CulpritKind::File, &point),
        );
        let fault = "A file was written where a CSI volume was not mounted";
        trial.ask(fault, &pod, left.step(Risk::Reversible).saying("only-copy"));
        trial.step_frees(&pod);
        let rescued = node::execute(&[&"find", &node::KUBELET_ROOT, &"-maxdepth", &"2"]);
        assert!(rescued.contains("only-copy"), "{rescued}");
    });
}

fn assert_lost_state_is_restored(fault: &str, name: &str, lose: fn(&Path)) {
    let mut trial = Trial::seen_on_node();
    let (_driver, volume, pod) = start_with_volume(name);
    let state = pod.volume("csi", &volume.name).join("vol_data.json");
    lose(&state);
    pod.delete();
    node::await_repeated(
        Service::Kubelet,
        &[&pod.uid, "UnmountVolume.NewUnmounter failed"],
    );

    let lost = blocks(
        Cause::VolumeStateLost,
        Gate::Volumes,
        at(CulpritKind::File, &state),
    );
    trial.ask(
        fault,
        &pod,
        lost.step(Risk::Reversible).saying("do not restart kubelet"),
    );
    trial.step_frees(&pod);
    // The step has not cost the volume its orderly way off the node.
    volume.await_detached();
    assert!(!volume.staging_path().exists());
}

#[test]
fn the_state_file_is_missing() {
    on_shared_node(|| {
        let fault = "A CSI volume's `vol_data.json` is missing";
        assert_lost_state_is_restored(fault, "stateless", |file| fs::remove_file(file).unwrap());
    });
}

#[test]
fn the_state_file_is_damaged() {
    on_shared_node(|| {
        let fault = "A CSI volume's `vol_data.json` is cut short";
        assert_lost_state_is_restored(fault, "garbled", |file| {
            fs::write(file, r#"{"dri"#).unwrap()
        });
    });
}
