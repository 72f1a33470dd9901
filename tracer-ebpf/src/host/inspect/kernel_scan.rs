//! What an inspection asks of the BPF iterators.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use tracer_core::model::{Gap, NodePath};
use tracer_core::node::mount::{Device, MountId, MountTable, NamespaceId};
use tracer_core::node::observation::Hold;

pub trait KernelScanner {
    /// The error says why the iterators cannot run.
    fn scan(
        &mut self,
        wanted: &Wanted,
        table: &MountTable,
        node: NamespaceId,
        loops: &[Loop],
    ) -> Result<KernelScan, String>;
}

/// What to look for.
pub struct Wanted {
    pub mounts: BTreeSet<MountId>,
    /// On these, a mount that no table places is of interest too.
    pub devices: BTreeSet<Device>,
}

pub struct KernelScan {
    pub holds: Vec<Hold>,
    pub gaps: Vec<Gap>,
    pub has_mappings: bool,
    pub has_loops: bool,
}

const BLOCK_DEVICES: &str = "/sys/block";

/// A loop device that has a file, by its name.
pub struct Loop(String);

impl Loop {
    pub fn sysfs(&self) -> PathBuf {
        PathBuf::from(BLOCK_DEVICES).join(&self.0)
    }

    pub fn device(&self) -> NodePath {
        NodePath::new("/dev").join(&self.0)
    }
}

pub fn bound_loops() -> Vec<Loop> {
    let entries = fs::read_dir(BLOCK_DEVICES).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let loops = names.filter(|name| name.starts_with("loop")).map(Loop);
    loops
        .filter(|device| device.sysfs().join("loop").exists())
        .collect()
}
