//! The directories in which Windows runtimes keep a container's scratch disk.

use crate::model::{ContainerId, NodePath};
use crate::node::runtimes::{SNAPSHOTTER_PREFIX, WINDOWS_LAYERS};

pub const SCRATCH_DISK: &str = "sandbox.vhdx";
const DOCKER_REMOVAL_SUFFIX: &str = "-removing";
const CONTAINERD_REMOVAL_PREFIX: &str = "rm-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LayerKind {
    /// `windowsfilter\<id>`. Docker tells kubelet when it cannot remove one.
    Docker(ContainerId),
    /// `snapshots\<n>`. containerd removes it later, and only logs a failure.
    Containerd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub kind: LayerKind,
    /// Its directory while it is in use.
    pub directory: NodePath,
    /// What the runtime renames that to before it removes it.
    pub renamed: NodePath,
}

impl Layer {
    /// The layer that a path is in, under either of its names.
    pub fn of(path: &NodePath) -> Option<Self> {
        let names: Vec<&[u8]> = path.components().collect();
        (1..names.len()).find_map(|at| {
            let name = str::from_utf8(names[at]).ok()?;
            let (kind, name, renamed) = match names[..at] {
                [.., layers] if layers == WINDOWS_LAYERS.as_bytes() => {
                    let id = name.strip_suffix(DOCKER_REMOVAL_SUFFIX).unwrap_or(name);
                    let kind = LayerKind::Docker(ContainerId::parse(id)?);
                    (kind, id, format!("{id}{DOCKER_REMOVAL_SUFFIX}"))
                }
                [.., plugin, b"snapshots"] if plugin.starts_with(SNAPSHOTTER_PREFIX.as_bytes()) => {
                    let number = name.strip_prefix(CONTAINERD_REMOVAL_PREFIX).unwrap_or(name);
                    number.parse::<u64>().ok()?;
                    let renamed = format!("{CONTAINERD_REMOVAL_PREFIX}{number}");
                    (LayerKind::Containerd, number, renamed)
                }
                _ => return None,
            };
            let parent = path.truncated_to(at);
            Some(Self {
                kind,
                directory: parent.join(name),
                renamed: parent.join(renamed),
            })
        })
    }
}
