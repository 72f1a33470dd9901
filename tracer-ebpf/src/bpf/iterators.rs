//! Holds as the BPF iterators report them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use aya::maps::{self, Array, Map, MapData};
use tracer_core::model::Gap;
use tracer_core::node::mount::{MountTable, NamespaceId};
use zerocopy::FromZeros;

use super::hold_records::{self, Extent, LoopDevices, MINOR_BITS};
use super::output::{self, failed};
use crate::abi::MountFilter;
use crate::bpf::loader::{
    IteratorLink, IteratorProgram, Kernel, LoadError, MAX_DEVICES, ScanObject,
};
use crate::host::deadline::BoundedWorkers;
use crate::host::inspect::{HoldList, KernelScan, Loop, Wanted};

const fn program(name: &'static str, target: &'static str) -> IteratorProgram {
    IteratorProgram { name, target }
}

const PROCESSES: IteratorProgram = program("scan_processes", "bpf_iter_task");
const TASKS: IteratorProgram = program("scan_tasks", "bpf_iter_task");
const FILES: IteratorProgram = program("scan_files", "bpf_iter_task_file");
const MAPPINGS: IteratorProgram = program("scan_mappings", "bpf_iter_task_vma");
/// Counted from the start of the scan, and long enough for a million mappings.
const MAPPINGS_DEADLINE: Duration = Duration::from_millis(1200);
/// Each takes a descriptor for the length of the scan.
const MAX_LOOPS: usize = 512;

pub struct Iterators {
    object: ScanObject,
    kernel: &'static Kernel,
    tasks: IteratorLink,
    /// `task_vma` came with Linux 5.12.
    mappings: Option<IteratorLink>,
    /// A pass over the mappings can outlast its scan, and the next one needs the same scratch.
    mappings_turn: Arc<Mutex<()>>,
    /// Few nodes need it, so it is loaded when one does.
    files: Option<IteratorLink>,
    scans: u32,
    filter: Array<MapData, MountFilter>,
    devices: maps::HashMap<MapData, u32, u8>,
    loop_directories: maps::HashMap<MapData, u32, u8>,
}

fn replace(
    map: &mut maps::HashMap<MapData, u32, u8>,
    keys: impl IntoIterator<Item = u32>,
) -> Result<(), LoadError> {
    for key in map.keys().collect::<Result<Vec<_>, _>>().map_err(failed)? {
        map.remove(&key).map_err(failed)?;
    }
    keys.into_iter()
        .try_for_each(|key| map.insert(key, 0, 0))
        .map_err(failed)
}

impl Iterators {
    /// `pass_on` gets the program that lists processes as soon as that has loaded.
    pub fn load(pass_on: impl Fn(IteratorLink)) -> Result<Self, LoadError> {
        let kernel = Kernel::get()?;
        kernel.load_iterators(|object| Self::of(kernel, object, &pass_on))
    }

    fn of(
        kernel: &'static Kernel,
        object: ScanObject,
        pass_on: impl Fn(IteratorLink),
    ) -> Result<Self, LoadError> {
        let optional = |program, what| {
            let loaded = object.load(program);
            let note = |error: &LoadError| tracing::debug!("{what} are read from /proc: {error}");
            loaded.inspect_err(note).ok()
        };
        // The survey waits only for the list of processes, and then runs beside the verifier.
        let load_others = || (object.load(TASKS), optional(MAPPINGS, "mappings"));
        let (tasks, mappings) = thread::scope(|scope| {
            let helper = thread::Builder::new().spawn_scoped(scope, load_others);
            if kernel.lists_processes()
                && let Some(program) = optional(PROCESSES, "processes")
            {
                pass_on(program);
            }
            let joined = helper.ok().and_then(|helper| helper.join().ok());
            joined.unwrap_or_else(load_others)
        });
        Ok(Self {
            tasks: tasks?,
            mappings,
            mappings_turn: Arc::default(),
            files: None,
            scans: 0,
            filter: object.map("MOUNT_FILTER", Map::Array)?,
            devices: object.map("DEVICES", Map::HashMap)?,
            loop_directories: object.map("LOOP_DIRECTORIES", Map::HashMap)?,
            object,
            kernel,
        })
    }

    fn begin_pass(&mut self, filter: &mut MountFilter) -> Result<(), LoadError> {
        self.scans = self.scans.wrapping_add(1);
        filter.scan = self.scans;
        self.filter.set(0, filter, 0).map_err(failed)
    }

    /// Every hold but the mappings.
    fn read_tasks(
        &mut self,
        filter: &mut MountFilter,
        wanted: &Wanted,
        loops: &LoopDevices,
    ) -> Result<HoldList, LoadError> {
        let read = |program: &IteratorLink, holds: &mut HoldList| {
            hold_records::read(output::open(program)?, loops, holds).map_err(failed)
        };
        let mut holds = HoldList::new(wanted.every_path);
        if read(&self.tasks, &mut holds)? == Extent::Whole {
            return Ok(holds);
        }
        filter.walks_descriptors = false.into();
        self.begin_pass(filter)?;
        let files = match &mut self.files {
            Some(files) => files,
            unloaded => unloaded.insert(self.object.load(FILES)?),
        };
        holds = HoldList::new(wanted.every_path);
        read(files, &mut holds)?;
        read(&self.tasks, &mut holds)?;
        Ok(holds)
    }

    pub fn unseen_kinds(&self) -> Vec<Gap> {
        let kinds = self.kernel.unseen_kinds.iter();
        kinds.map(|kind| Gap::KindUnseen(kind)).collect()
    }

    pub fn scan(
        &mut self,
        wanted: &Wanted,
        table: &MountTable,
        node: NamespaceId,
        loops: &[Loop],
    ) -> Result<KernelScan, LoadError> {
        static MAPPING_SCANS: BoundedWorkers = BoundedWorkers::new();
        let mut filter = mount_filter(wanted, table, node);
        filter.paths_in_a_row = HoldList::new(wanted.every_path).listed_of_each();
        filter.walks_descriptors = true.into();
        self.begin_pass(&mut filter)?;
        replace(
            &mut self.devices,
            // Those that do not fit lose only their holders in namespaces that no process shows.
            wanted
                .devices
                .iter()
                .take(MAX_DEVICES)
                .map(|device| device.major << MINOR_BITS | device.minor),
        )?;

        let has_loops = self.kernel.reaches_loop_files() && loops.len() <= MAX_LOOPS;
        let mut directories: Vec<(File, &Loop)> = Vec::new();
        for device in loops.iter().filter(|_| has_loops) {
            match File::open(device.sysfs()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                directory => directories.push((directory.map_err(failed)?, device)),
            }
        }
        let loops: LoopDevices = directories
            .iter()
            .map(|(file, device)| (file.as_raw_fd(), device.device()))
            .collect();
        replace(
            &mut self.loop_directories,
            loops.keys().map(|fd| *fd as u32),
        )?;

        let mappings = self.mappings.as_ref().map(output::open).transpose()?;
        let mappings = mappings.map(|iterator| {
            let mut holds = HoldList::new(wanted.every_path);
            let turn = Arc::clone(&self.mappings_turn);
            MAPPING_SCANS.start(MAPPINGS_DEADLINE, move || {
                let _turn = turn.lock();
                hold_records::read(iterator, &LoopDevices::new(), &mut holds)?;
                Ok(holds.into_vec())
            })
        });
        let holds = self.read_tasks(&mut filter, wanted, &loops)?.into_vec();
        let mut gaps = self.unseen_kinds();
        if wanted.devices.len() > MAX_DEVICES {
            gaps.push(Gap::Unread {
                what: "holders in mount namespaces that no process shows",
                reason: format!("more than {MAX_DEVICES} file systems are involved"),
            });
        }
        Ok(KernelScan {
            holds,
            gaps,
            mappings,
            has_loops,
        })
    }
}

/// A mount whose parent is out of sight, as under a chroot, has no known place. It
/// gets neither bit, so that the kernel describes it.
fn mount_filter(wanted: &Wanted, table: &MountTable, node: NamespaceId) -> MountFilter {
    let mut filter = MountFilter::new_zeroed();
    for mount in table
        .iter()
        .filter(|mount| mount.namespace == node || table.parent(mount).is_some())
    {
        let bits = if wanted.mounts.contains(&mount.id) {
            &mut filter.wanted
        } else {
            &mut filter.ignored
        };
        if let Some(byte) = bits.get_mut(mount.id.0 as usize / 8) {
            *byte |= 1 << (mount.id.0 % 8);
        }
    }
    filter
}
