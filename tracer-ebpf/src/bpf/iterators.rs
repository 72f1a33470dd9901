//! Holds as the BPF iterators report them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use aya::maps::{self, Array, MapData};
use aya::programs::Iter;
use tracer_core::model::Gap;
use tracer_core::node::mount::{MountTable, NamespaceId};
use zerocopy::FromZeros;

use super::hold_records::{self, Extent, LoopDevices, MINOR_BITS};
use super::output::{self, Output, failed};
use crate::abi::MountFilter;
use crate::bpf::loader::{Kernel, LoadError, MAX_DEVICES, Object, Purpose};
use crate::host::deadline::BoundedWorkers;
use crate::host::inspect::{HoldList, KernelScan, Loop, Wanted};

/// A program's name, and what it iterates over.
type Program = (&'static str, &'static str);

const PROCESSES: Program = ("scan_processes", "task");
const TASKS: Program = ("scan_tasks", "task");
const FILES: Program = ("scan_files", "task_file");
const MAPPINGS: Program = ("scan_mappings", "task_vma");
/// Counted from the start of the scan, and long enough for a million mappings.
const MAPPINGS_DEADLINE: Duration = Duration::from_millis(1200);
/// Each takes a descriptor for the length of the scan.
const MAX_LOOPS: usize = 512;

pub struct Iterators {
    object: Object,
    kernel: &'static Kernel,
    /// `task_vma` came with Linux 5.12.
    has_mappings: bool,
    /// Few nodes need it, so it is loaded when one does.
    has_files: bool,
    scans: u32,
    filter: Array<MapData, MountFilter>,
    devices: maps::HashMap<MapData, u32, u8>,
    loop_directories: maps::HashMap<MapData, u32, u8>,
}

fn load<'a>(
    object: &'a mut Object,
    (name, target): Program,
    targets: &aya::Btf,
) -> Result<&'a mut Iter, LoadError> {
    let program: &mut Iter = object.program(name)?;
    let loaded = program.load(target, targets);
    loaded.map_err(|error| LoadError::of_program(name, error))?;
    Ok(program)
}

/// A handle of its own, for use while the object loads other programs.
fn load_process_lister(object: &mut Object, targets: &aya::Btf) -> Result<Iter, LoadError> {
    let info = load(object, PROCESSES, targets)?.info().map_err(failed)?;
    Iter::from_program_info(info, PROCESSES.0.into()).map_err(failed)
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
    pub fn load(pass_on: impl Fn(Iter)) -> Result<Self, LoadError> {
        let kernel = Kernel::get()?;
        kernel.load(Purpose::Scan, |object| Self::of(kernel, object, &pass_on))
    }

    fn of(
        kernel: &'static Kernel,
        mut object: Object,
        pass_on: impl Fn(Iter),
    ) -> Result<Self, LoadError> {
        let targets = kernel.attach_targets()?;
        if kernel.lists_processes() {
            match load_process_lister(&mut object, &targets) {
                Ok(program) => pass_on(program),
                Err(error) => tracing::debug!("processes are read from /proc: {error}"),
            }
        }
        load(&mut object, TASKS, &targets)?;
        let mappings = load(&mut object, MAPPINGS, &targets)
            .inspect_err(|error| tracing::debug!("mappings are read from /proc: {error}"));
        Ok(Self {
            has_mappings: mappings.is_ok(),
            has_files: false,
            scans: 0,
            filter: object.take_map("MOUNT_FILTER")?,
            devices: object.take_map("DEVICES")?,
            loop_directories: object.take_map("LOOP_DIRECTORIES")?,
            object,
            kernel,
        })
    }

    fn open(&mut self, (name, _): Program) -> Result<Output, LoadError> {
        output::open(self.object.program(name)?)
    }

    fn begin_pass(&mut self, filter: &mut MountFilter) -> Result<(), LoadError> {
        self.scans = self.scans.wrapping_add(1);
        filter.scan = self.scans;
        self.filter.set(0, &*filter, 0).map_err(failed)
    }

    /// Every hold but the mappings.
    fn read_tasks(
        &mut self,
        filter: &mut MountFilter,
        wanted: &Wanted,
        loops: &LoopDevices,
    ) -> Result<HoldList, LoadError> {
        let mut holds = HoldList::new(wanted.every_path);
        let extent = hold_records::read(self.open(TASKS)?, loops, &mut holds).map_err(failed)?;
        if extent == Extent::Whole {
            return Ok(holds);
        }
        if !self.has_files {
            load(&mut self.object, FILES, &self.kernel.attach_targets()?)?;
            self.has_files = true;
        }
        filter.walks_descriptors = false.into();
        self.begin_pass(filter)?;
        holds = HoldList::new(wanted.every_path);
        for program in [FILES, TASKS] {
            hold_records::read(self.open(program)?, loops, &mut holds).map_err(failed)?;
        }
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

        let mappings = self.has_mappings.then(|| self.open(MAPPINGS)).transpose()?;
        let mappings = mappings.map(|iterator| {
            let mut holds = HoldList::new(wanted.every_path);
            MAPPING_SCANS.start(MAPPINGS_DEADLINE, move || {
                hold_records::read(iterator, &LoopDevices::new(), &mut holds).map(|_| holds)
            })
        });
        let mut holds = self.read_tasks(&mut filter, wanted, &loops)?.into_vec();
        let mut gaps = self.unseen_kinds();
        if wanted.devices.len() > MAX_DEVICES {
            gaps.push(Gap::Unread {
                what: "holders in mount namespaces that no process shows",
                reason: format!("more than {MAX_DEVICES} file systems are involved"),
            });
        }
        if let Some(job) = mappings {
            match job.wait() {
                Ok(mappings) => holds.extend(mappings.map_err(failed)?.into_vec()),
                Err(missed) => gaps.push(Gap::Unread {
                    what: "mapped files",
                    reason: missed.to_string(),
                }),
            }
        }
        Ok(KernelScan {
            holds,
            gaps,
            has_mappings: self.has_mappings,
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
