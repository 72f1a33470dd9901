//! Which pod a path belongs to, and what the path is to that pod.

use std::fmt;

use super::logs::parse_log_directory;
use crate::model::{ContainerId, Gate, Name, NodePath, Phase, PodUid, Volume, VolumeType};

/// Where the node keeps pod paths, without symlinks and as kubelet sees them.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Roots {
    pub kubelet: NodePath,
    pub pod_logs: NodePath,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Area {
    /// The pod's directory, and whatever in it is nothing else.
    PodDir,
    Volume(Volume),
    /// A bind mount of part of the named volume.
    SubPath(Name),
    /// kubelet's notes on the named volume, which go when the volume does.
    VolumeState(Name),
    /// A bind mount of a raw block volume's device.
    BlockDevice(Name),
    /// Where a CSI volume is staged, for all the pods that use it.
    GlobalMount(Name),
    Rootfs(ContainerId),
    /// The writable layer under a rootfs.
    Layer(ContainerId),
    /// The runtime's files on a container.
    Bundle(ContainerId),
    /// An image that the runtime has mounted as a volume.
    ImageVolume,
    Shm,
    Netns,
    Logs,
    Cgroup,
}

/// A path's meaning.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Place {
    pub uid: PodUid,
    pub area: Area,
    /// Where the area begins: a volume's directory, say, for a file in it.
    pub top: NodePath,
}

impl Roots {
    pub fn pods(&self) -> NodePath {
        self.kubelet.join("pods")
    }

    pub fn pod(&self, uid: &PodUid) -> NodePath {
        self.pods().join(uid.as_str())
    }

    /// The links that name each container's log by its id.
    pub fn container_logs(&self) -> NodePath {
        self.pod_logs.join("../containers")
    }

    pub fn csi(&self) -> NodePath {
        self.kubelet.join("plugins/kubernetes.io/csi")
    }

    /// Places a path that has its pod's UID in it. Only the position counts, so
    /// a tree that imitates kubelet's inside a volume is still that volume.
    pub fn place(&self, path: &NodePath) -> Option<Place> {
        if let Some(rest) = path.below(&self.pod_logs) {
            let directory = rest.components().next()?;
            return Some(Place {
                uid: parse_log_directory(directory)?.0,
                area: Area::Logs,
                top: self.pod_logs.join(directory),
            });
        }
        let rest = path.below(&self.kubelet)?;
        let names: Vec<&[u8]> = rest.components().take(7).collect();
        let (uid, area, depth) = match names[..] {
            [b"pods", uid, ref inside @ ..] => {
                let (area, depth) = area_in_pod(inside);
                (uid, area, depth + 2)
            }
            [
                b"plugins",
                b"kubernetes.io",
                b"csi",
                b"volumeDevices",
                b"staging",
                ..,
            ] => return None,
            [
                b"plugins",
                b"kubernetes.io",
                b"csi",
                b"volumeDevices",
                b"publish",
                volume,
                uid,
            ]
            | [
                b"plugins",
                b"kubernetes.io",
                b"csi",
                b"volumeDevices",
                volume,
                b"dev",
                uid,
            ]
            | [
                b"plugins",
                b"kubernetes.io~local-volume",
                b"volumeDevices",
                volume,
                uid,
            ] => (uid, Area::BlockDevice(Name::new(volume)), names.len()),
            _ => return None,
        };
        Some(Place {
            uid: PodUid::parse(uid)?,
            area,
            top: path.truncated_to(self.kubelet.depth() + depth),
        })
    }
}

/// The area of a path in a pod's directory, and how many names lead to its top.
fn area_in_pod(names: &[&[u8]]) -> (Area, usize) {
    match *names {
        [b"volumes", plugin, name, ..] => (Area::Volume(Volume::new(plugin, name)), 3),
        [b"volume-subpaths", volume, _, _, ..] => (Area::SubPath(Name::new(volume)), 4),
        [b"volume-subpaths", volume, ..] => (Area::VolumeState(Name::new(volume)), 2),
        [b"plugins" | b"volumeDevices", _, volume, ..] => {
            // A secret or configMap keeps its notes as those of an emptyDir that it wraps.
            let volume = volume.strip_prefix(b"wrapped_").unwrap_or(volume);
            (Area::VolumeState(Name::new(volume)), 3)
        }
        _ => (Area::PodDir, 0),
    }
}

impl Area {
    /// The phase that does away with it.
    pub fn phase(&self) -> Phase {
        match self {
            Self::Volume(_)
            | Self::SubPath(_)
            | Self::VolumeState(_)
            | Self::BlockDevice(_)
            | Self::GlobalMount(_) => Phase::Volumes,
            Self::Rootfs(_) | Self::Layer(_) | Self::Bundle(_) => Phase::Rootfs,
            Self::ImageVolume | Self::Shm | Self::Netns => Phase::Sandbox,
            Self::Cgroup => Phase::Cgroup,
            Self::PodDir | Self::Logs => Phase::PodDir,
        }
    }

    /// The gate that removes this kind of path.
    pub fn gate(&self) -> Gate {
        match self {
            Self::Volume(_) | Self::SubPath(_) | Self::VolumeState(_) | Self::BlockDevice(_) => {
                Gate::Volumes
            }
            Self::Rootfs(_) | Self::Layer(_) | Self::Bundle(_) => Gate::Tasks,
            Self::ImageVolume | Self::Shm | Self::Netns => Gate::Sandbox,
            Self::Cgroup => Gate::Cgroup,
            Self::GlobalMount(_) | Self::PodDir | Self::Logs => Gate::Cleanup,
        }
    }

    /// The volume whose teardown includes it.
    pub fn volume_name(&self) -> Option<&Name> {
        match self {
            Self::Volume(Volume { name, .. })
            | Self::SubPath(name)
            | Self::VolumeState(name)
            | Self::BlockDevice(name) => Some(name),
            _ => None,
        }
    }

    /// Whether the pod's deletion waits for it. The rest can only leak.
    pub fn holds_up_deletion(&self) -> bool {
        self.volume_name().is_some()
            || matches!(self, Self::Rootfs(_) | Self::ImageVolume | Self::Cgroup)
    }

    /// Whether it is unmounted in the way that a holder can prevent.
    pub fn can_be_busy(&self) -> bool {
        self.holds_up_deletion() || matches!(self, Self::GlobalMount(_))
    }

    /// Whether a CSI driver has to be told of its unmount.
    pub fn is_csi(&self) -> bool {
        match self {
            Self::Volume(volume) => volume.kind == VolumeType::Csi,
            Self::BlockDevice(_) | Self::GlobalMount(_) => true,
            _ => false,
        }
    }
}

impl Place {
    /// Where the area's own mount is, if it is of a kind that has one.
    pub fn mount_point(&self) -> Option<NodePath> {
        match &self.area {
            Area::Volume(volume) if volume.kind == VolumeType::Csi => Some(self.top.join("mount")),
            Area::Volume(_)
            | Area::SubPath(_)
            | Area::BlockDevice(_)
            | Area::GlobalMount(_)
            | Area::Rootfs(_)
            | Area::ImageVolume
            | Area::Shm
            | Area::Netns => Some(self.top.clone()),
            _ => None,
        }
    }
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PodDir => write!(f, "the pod's directory"),
            Self::Volume(volume) => write!(f, "{volume}"),
            Self::SubPath(volume) => write!(f, "a subPath of volume \"{volume}\""),
            Self::VolumeState(volume) => write!(f, "kubelet's state for volume \"{volume}\""),
            Self::BlockDevice(volume) => write!(f, "block volume \"{volume}\""),
            Self::GlobalMount(volume) => write!(f, "the global mount of CSI volume \"{volume}\""),
            Self::Rootfs(id) => write!(f, "the rootfs of container {}", id.short()),
            Self::Layer(id) => write!(f, "the writable layer of container {}", id.short()),
            Self::Bundle(id) => write!(f, "the bundle of container {}", id.short()),
            Self::ImageVolume => write!(f, "an image volume"),
            Self::Shm => write!(f, "the sandbox's shm"),
            Self::Netns => write!(f, "the sandbox's network namespace"),
            Self::Logs => write!(f, "the pod's logs"),
            Self::Cgroup => write!(f, "the pod's cgroup"),
        }
    }
}
