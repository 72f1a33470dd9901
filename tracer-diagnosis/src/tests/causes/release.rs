use crate::tests::*;

const HOLDER: Pid = Pid(812);

fn holding(holder: impl FnOnce(Scenario) -> Scenario) -> Answer {
    holder(Scenario::at(Gate::Volumes, 20))
        .holds(HOLDER, &empty_dir())
        .why()
        .is_stuck(Cause::Held)
}

#[test]
fn a_daemon_sets_pod_would_come_back() {
    let why = holding(|node| node.in_pod(HOLDER, "fluent-bit", "DaemonSet"));
    assert_snapshot!(why.advises(Risk::Destroys, "umount -c -l"));
}

#[test]
fn another_pod_is_left_running() {
    holding(|node| node.in_pod(HOLDER, "debugger", "Job")).advises(Risk::Destroys, "umount -c -l");
    let node = Scenario::at(Gate::Volumes, 20).csi_volume();
    let why = node
        .in_pod(HOLDER, "debugger", "Job")
        .holds(HOLDER, &csi_mount())
        .why();
    why.advises(
        Risk::Reads,
        "kubectl -n kube-system describe pod debugger-x7k2p",
    );
}

#[test]
fn a_service_would_come_back() {
    let why = holding(|node| node.service(HOLDER, "clamd"));
    assert!(why.first().lasting_fix.is_some());
    assert_snapshot!(why);
}

#[test]
fn a_process_that_the_node_depends_on_is_never_ended() {
    for comm in ["systemd-udevd", "containerd-shim", "sshd", "multipathd"] {
        holding(|node| node.process(HOLDER, comm)).advises(Risk::Reads, "ls -l");
    }
}

#[test]
fn a_loop_device_is_detached_only_after_what_is_on_it() {
    let device = NodePath::new("/dev/loop3");
    let mut node = Scenario::at(Gate::Volumes, 20).holds(KUBELET, &empty_dir());
    let hold = &mut node.inspection.holds[0];
    (hold.kind, hold.owner) = (
        tracer_core::model::HolderKind::Loop,
        HoldOwner::Kernel(device.clone()),
    );
    node.why()
        .blames(CulpritKind::Device, &device)
        .advises(Risk::Destroys, "losetup -d /dev/loop3");
    node.inspection
        .device_stacks
        .insert(device, vec![Name::new("crypt")]);
    assert_snapshot!(node.why().blames(CulpritKind::Device, "/dev/mapper/crypt"));
    let node = node.mount(&NodePath::new("/mnt/x"), "ext4", "/dev/mapper/crypt");
    node.why()
        .blames(CulpritKind::Mount, "/mnt/x")
        .advises(Risk::Destroys, "umount -c /mnt/x");
}
