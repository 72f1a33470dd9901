//! A CSI volume's `vol_data.json` is missing or damaged. It is kubelet's only record of which
//! driver to call, and for what ([source]).
//!
//! [source]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/pkg/volume/csi/csi_plugin.go#L437

use super::obstacle;
use crate::diagnosis::case::Case;
use crate::model::{Cause, Command, Culprit, CulpritKind, Finding, NextStep};
use crate::node::mount::Mount;
use crate::node::observation::{LoggedError, Operation, StagedVolume, VolumeDirectory};

const STATE_FILE: &str = "vol_data.json";

pub fn judge(case: &Case, _: &[Finding]) -> Vec<Finding> {
    case.volumes()
        .iter()
        .filter_map(|volume| finding(case, volume))
        .collect()
}

fn finding(case: &Case, volume: &VolumeDirectory) -> Option<Finding> {
    let (fault, place) = (volume.state_fault?, case.place(&volume.path)?);
    let mount = case
        .own_mounts()
        .find(|own| own.place.top == place.top)
        .map(|own| own.mount);
    let error = case
        .errors_of(Operation::LoadVolumeState)
        .find(|error| case.volume_of(&error.subject).as_ref() == Some(&volume.volume.name));
    // The file is written just after the directory is made, and removed just before it.
    if mount.is_none() && !error.is_some_and(|error| case.persists(error)) {
        return None;
    }
    let file = volume.path.join(STATE_FILE);
    let staged = staging_of(case, mount, error);
    let next = match staged.and_then(|staged| staged.path.parent()) {
        Some(directory) => NextStep::reversible(
            "restore it from the copy beside the volume's staging mount, and kubelet has the \
             driver release the volume",
            case.on_node(
                Command::new("cp")
                    .arg(directory.join(STATE_FILE))
                    .arg(&file),
            ),
        ),
        None if mount.is_none() => case.make_kubelet_forget(),
        None => NextStep::reads(
            "write the file again, as JSON with the volume's driverName and volumeHandle; its \
             PersistentVolume has both",
            Command::new("kubectl get -o yaml persistentvolume").arg(&volume.volume.name),
        ),
    };
    let summary = format!(
        "{} cannot be released: kubelet's {STATE_FILE} for it is {fault}",
        place.area
    );
    let finding = obstacle(case, Cause::VolumeStateLost, &place, summary, next)
        .at(&file)
        .blames(Culprit::at(CulpritKind::File, &file))
        .quotes(error.map(LoggedError::quote))
        .evidence([format!(
            "{file} is {fault}, so kubelet does not know which driver to call"
        )])
        .warning((mount.is_some() || staged.is_some()).then(|| {
            "do not restart kubelet: it would forget the volume, and the disk would be detached \
         under its mount"
                .to_owned()
        }));
    let resource = staged
        .and_then(|staged| staged.csi.as_ref())
        .map(|csi| case.csi_resource(Some(&volume.volume.name), csi));
    Some(Finding {
        resource,
        ..finding
    })
}

/// The one staged volume that this can be: by its mount, or else by the handle that kubelet logs.
fn staging_of<'a>(
    case: &Case<'a>,
    mount: Option<&Mount>,
    error: Option<&LoggedError>,
) -> Option<&'a StagedVolume> {
    let survey = &case.node.survey;
    let handle = error.and_then(|error| error.subject.volume_handle.as_ref());
    let is_same = |staged: &&StagedVolume| {
        let source = survey
            .mounts
            .containing(survey.namespace, &staged.path)
            .filter(|source| source.point == staged.path);
        let has_same_files = mount
            .zip(source)
            .map(|(mount, source)| mount.device == source.device && mount.root == source.root);
        let has_same_handle = handle
            .zip(staged.csi.as_ref())
            .map(|(handle, csi)| csi.handle == *handle);
        staged.csi.is_some()
            && has_same_files.or(has_same_handle) == Some(true)
            && has_same_handle != Some(false)
    };
    let mut candidates = survey.staged_volumes.iter().filter(is_same);
    candidates.next().filter(|_| candidates.next().is_none())
}

#[cfg(test)]
mod tests {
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
}
