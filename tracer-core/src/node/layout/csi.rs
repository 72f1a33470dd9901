//! What kubelet keeps on file about CSI volumes.

use std::io::ErrorKind;

use serde::Deserialize;

use super::files::{Reader, Subject, is_absent};
use super::roots::Roots;
use crate::model::{Name, NodePath};
use crate::node::observation::{CsiVolume, StagedVolume, StateFault};

const VOLUME_DATA: Subject = Subject::Detail("kubelet's state for CSI volumes");
const STAGED: Subject = Subject::Detail("the staged CSI volumes");

pub const STATE_FILE: &str = "vol_data.json";

/// The `vol_data.json` in a directory. [Without it], kubelet cannot unmount the volume.
/// `None` if it could not be read, or the whole directory has gone.
///
/// [Without it]: https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/volume/csi/csi_plugin.go
pub(super) fn read_volume_data(
    reader: Reader,
    directory: &NodePath,
) -> Option<Result<CsiVolume, StateFault>> {
    let (files, file) = (reader.files, directory.join(STATE_FILE));
    if files.is_mount_point(directory) || files.is_mount_point(&file) {
        return None;
    }
    match files.read(&file) {
        Ok(text) => Some(parse_volume_data(&text).ok_or(StateFault::Damaged)),
        Err(error) if error.kind() == ErrorKind::InvalidData => Some(Err(StateFault::Damaged)),
        Err(error) if is_absent(&error) => {
            let listed = reader
                .failures
                .check(VOLUME_DATA, directory, files.list(directory));
            listed.map(|_| Err(StateFault::Missing))
        }
        Err(error) => {
            reader.failures.note(VOLUME_DATA, file, error);
            None
        }
    }
}

fn parse_volume_data(text: &[u8]) -> Option<CsiVolume> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct VolumeData {
        driver_name: String,
        volume_handle: String,
    }
    let data: VolumeData = serde_json::from_slice(text).ok()?;
    let is_whole = !data.driver_name.is_empty() && !data.volume_handle.is_empty();
    is_whole.then(|| CsiVolume {
        driver: Name::new(data.driver_name),
        handle: Name::new(data.volume_handle),
    })
}

/// Each [`<driver>/<hash>/globalmount`][path], and the `pv/<name>/globalmount` of older kubelets.
///
/// [path]: https://github.com/kubernetes/kubernetes/blob/v1.32.0/pkg/volume/csi/csi_attacher.go
pub fn read_staged_volumes(reader: Reader, roots: &Roots) -> Vec<StagedVolume> {
    let mut staged = Vec::new();
    let drivers = reader.list(STAGED, &roots.csi()).into_iter();
    for driver in drivers.filter(|name| name != b"volumeDevices") {
        let driver = roots.csi().join(driver);
        for volume in reader.list_unless_mounted(STAGED, &driver) {
            let directory = driver.join(volume);
            let entries = reader.list_unless_mounted(STAGED, &directory);
            if entries.iter().any(|name| name == b"globalmount") {
                staged.push(StagedVolume {
                    csi: read_volume_data(reader, &directory).and_then(Result::ok),
                    path: directory.join("globalmount"),
                });
            }
        }
    }
    staged.sort_by(|one, other| one.path.cmp(&other.path));
    staged
}
