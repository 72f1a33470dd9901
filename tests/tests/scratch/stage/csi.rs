//! CSI volumes and their driver.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use podhold_tests::Actor;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::pod::fill;
use super::{LoopDevice, Node, Pod, make_dir, make_file, mount_new_disk, mounts, random_uid};

pub const CSI_DRIVER: &str = "disk.csi.example.com";
const PLUGIN_DIR: &str = "plugins/kubernetes.io/csi";

/// Dropping the driver leaves its socket behind, as a crash does.
pub fn start_csi_driver(node: &Node) -> Actor {
    let mut driver = Actor::named("csi-driver");
    driver.listen(&make_dir(node.root.join("plugins").join(CSI_DRIVER)).join("csi.sock"));
    driver
}

pub struct CsiVolume {
    /// Where the pod has it.
    pub mount: PathBuf,
    /// Where the node has it, for all its pods.
    pub global: PathBuf,
    handle: String,
}

impl CsiVolume {
    /// The directories that kubelet makes before it calls the driver.
    pub fn unmounted(node: &Node, pod: &Pod) -> Self {
        // A decoy for anything that takes a UUID in a path for a pod's.
        let name = format!("pvc-{}", random_uid());
        let handle = format!("vol-{name}");
        let data = json!({
            "driverName": CSI_DRIVER,
            "specVolID": name,
            "volumeHandle": handle,
            "volumeLifecycleMode": "Persistent",
        });
        let hash = format!("{:x}", Sha256::digest(&handle));
        let prepare = |dir: PathBuf, mountpoint| {
            make_file(dir.join("vol_data.json"), data.to_string());
            make_dir(dir.join(mountpoint))
        };
        Self {
            mount: prepare(pod.volume_path("csi", &name), "mount"),
            global: prepare(
                node.root.join(PLUGIN_DIR).join(CSI_DRIVER).join(hash),
                "globalmount",
            ),
            handle,
        }
    }

    /// What kubelet logs while the volume is mounted elsewhere too.
    pub fn unstage_failure(&self) -> String {
        format!(
            "GetDeviceMountRefs check failed for volume \"data\" (UniqueName: \
             \"kubernetes.io/csi/{CSI_DRIVER}^{}\") on node \"node-1\" : the device mount path \
             {:?} is still mounted by other references [/mnt]",
            self.handle, self.global
        )
    }

    /// A disk, mounted for the node and bound into the pod.
    pub fn mounted(node: &Node, pod: &Pod) -> Self {
        let volume = Self::unmounted(node, pod);
        mount_new_disk(node, &volume.global);
        fill(mounts::bind(&volume.global, &volume.mount));
        volume
    }
}

/// A volume with `volumeMode: Block`: device nodes bound onto files that are named for the pod.
pub struct BlockVolume {
    /// The driver's mount.
    pub published: PathBuf,
    /// kubelet's mount, which it locks with a loop device.
    pub mapped: PathBuf,
    _lock: LoopDevice,
    _disk: LoopDevice,
}

impl BlockVolume {
    pub fn new(node: &Node, pod: &Pod) -> Self {
        let name = format!("pvc-{}", random_uid());
        let devices = node.root.join(PLUGIN_DIR).join("volumeDevices");
        let disk = LoopDevice::blank(node);
        let data = json!({"driverName": CSI_DRIVER, "specVolID": name, "volumeHandle": name});
        make_file(
            devices.join(&name).join("data/vol_data.json"),
            data.to_string(),
        );
        let [published, mapped] = [format!("publish/{name}"), format!("{name}/dev")]
            .map(|dir| mounts::bind(&disk.path, make_file(devices.join(dir).join(&pod.uid), "")));
        let links = make_dir(pod.dir.join("volumeDevices/kubernetes.io~csi"));
        symlink(&published, links.join(&name)).unwrap();
        Self {
            _lock: LoopDevice::attach(&mapped),
            _disk: disk,
            published,
            mapped,
        }
    }
}
