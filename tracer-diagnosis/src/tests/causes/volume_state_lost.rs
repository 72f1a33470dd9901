use crate::tests::*;

fn lost(fault: StateFault) -> Scenario {
    Scenario::at(Gate::Volumes, 20).csi_volume().with(|it| {
        let volume = &mut it.directory().volumes[0];
        (volume.csi, volume.state_fault) = (None, Some(fault));
    })
}

#[test]
fn the_file_is_restored_from_the_staging_directory() {
    let file = pod_path("volumes/kubernetes.io~csi/pv-1/vol_data.json");
    let why = lost(StateFault::Missing).why();
    assert_snapshot!(
        why.is_stuck(Cause::VolumeStateLost)
            .blames(CulpritKind::File, file)
    );
}

#[test]
fn without_a_copy_nothing_is_unmounted_or_restarted() {
    let node = lost(StateFault::Damaged).with(|it| it.survey.staged_volumes.clear());
    node.why()
        .is_stuck(Cause::VolumeStateLost)
        .advises(Risk::Reads, "kubectl get");
}

#[test]
fn kubelet_removes_the_file_just_before_the_directory() {
    lost(StateFault::Missing)
        .unmount(&csi_mount())
        .why()
        .is_waiting(Cause::Unknown);
}
