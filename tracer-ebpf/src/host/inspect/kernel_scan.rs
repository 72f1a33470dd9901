//! What an inspection asks of the BPF iterators.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use tracer_core::model::{Gap, NodePath};
use tracer_core::node::layout::{ReadFailures, Subject};
use tracer_core::node::mount::{Device, MountId, MountTable, NamespaceId};
use tracer_core::node::observation::Hold;

use crate::host::deadline::Job;
use crate::host::procfs;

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
    /// Each hold is to be listed, and not just the first few of each process.
    pub every_path: bool,
}

pub struct KernelScan {
    /// All but the mappings.
    pub holds: Vec<Hold>,
    pub gaps: Vec<Gap>,
    /// `None` if only `/proc` has them.
    pub mappings: Option<MappingScan>,
    pub has_loops: bool,
}

/// The pass over all mappings. It takes the longest, so other reads go on meanwhile.
pub type MappingScan = Job<io::Result<Vec<Hold>>>;

const BLOCK_DEVICES: &str = "/sys/block";

/// A loop device that has a file, by its name.
pub struct Loop(String);

impl Loop {
    pub fn sysfs(&self) -> PathBuf {
        PathBuf::from(BLOCK_DEVICES).join(&self.0)
    }

    /// As the mount that it was opened through shows it.
    pub fn backing_file(&self, failures: &ReadFailures) -> Option<NodePath> {
        let text = match procfs::read(&self.sysfs().join("loop/backing_file")) {
            // It is being detached.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return None,
            text => failures.check(LOOPS, self.device(), text)?,
        };
        Some(procfs::link_target(text.strip_suffix(b"\n")?))
    }

    pub fn device(&self) -> NodePath {
        NodePath::new("/dev").join(&self.0)
    }
}

pub const LOOPS: Subject = Subject::Detail("loop devices");

pub fn bound_loops(failures: &ReadFailures) -> Vec<Loop> {
    let entries = fs::read_dir(BLOCK_DEVICES).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = failures
        .check(LOOPS, BLOCK_DEVICES, entries)
        .into_iter()
        .flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let loops = names.filter(|name| name.starts_with("loop")).map(Loop);
    loops
        .filter(|device| device.sysfs().join("loop").exists())
        .collect()
}
