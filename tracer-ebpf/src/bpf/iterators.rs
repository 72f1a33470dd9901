//! Holds as the BPF iterators report them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use aya::maps::{self, Array, MapData};
use aya::programs::Iter;
use tracer_core::model::Gap;
use tracer_core::node::mount::{MountTable, NamespaceId};
use zerocopy::FromZeros;

use super::hold_records::{self, LoopDevices, MINOR_BITS};
use crate::abi::MountFilter;
use crate::bpf::loader::{Kernel, LoadError, MAX_DEVICES, Object, Purpose};
use crate::host::deadline::BoundedWorkers;
use crate::host::inspect::{HoldList, KernelScan, KernelScanner, Loop, Wanted};

const TASKS: (&str, &str) = ("scan_tasks", "task");
const FILES: (&str, &str) = ("scan_files", "task_file");
const MAPPINGS: (&str, &str) = ("scan_mappings", "task_vma");
/// Counted from the start of the scan, and long enough for a million mappings.
const MAPPINGS_DEADLINE: Duration = Duration::from_millis(1200);
/// Each takes a descriptor for the length of the scan.
const MAX_LOOPS: usize = 512;

/// Loads beside the first survey, and is waited for only if a plan has mounts.
pub struct LazyIterators {
    loading: Option<JoinHandle<Result<Iterators, LoadError>>>,
    loaded: Option<Result<Iterators, LoadError>>,
}

impl LazyIterators {
    pub fn start() -> Self {
        Self {
            loading: thread::Builder::new().spawn(Iterators::load).ok(),
            loaded: None,
        }
    }

    pub fn get(&mut self) -> Result<&mut Iterators, LoadError> {
        let loaded = self.loaded.get_or_insert_with(|| {
            let joined = self.loading.take().and_then(|thread| thread.join().ok());
            joined.unwrap_or_else(Iterators::load)
        });
        loaded.as_mut().map_err(|error| error.clone())
    }
}

impl KernelScanner for LazyIterators {
    fn scan(
        &mut self,
        wanted: &Wanted,
        table: &MountTable,
        node: NamespaceId,
        loops: &[Loop],
    ) -> Result<KernelScan, String> {
        self.get()
            .and_then(|iterators| iterators.scan(wanted, table, node, loops))
            .map_err(|error| error.to_string())
    }
}

pub struct Iterators {
    object: Object,
    kernel: &'static Kernel,
    /// `task_vma` came with Linux 5.12.
    has_mappings: bool,
    scans: u32,
    filter: Array<MapData, MountFilter>,
    devices: maps::HashMap<MapData, u32, u8>,
    loop_directories: maps::HashMap<MapData, u32, u8>,
}

fn failed(error: impl std::error::Error + 'static) -> LoadError {
    LoadError::during("run its iterators", error)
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
    fn load() -> Result<Self, LoadError> {
        let kernel = Kernel::get()?;
        kernel.load(Purpose::Scan, |object| Self::of(kernel, object))
    }

    fn of(kernel: &'static Kernel, mut object: Object) -> Result<Self, LoadError> {
        let targets = kernel.attach_targets()?;
        let mut load = |(name, target)| {
            let loaded = object.program::<Iter>(name)?.load(target, &targets);
            loaded.map_err(|error| LoadError::of_program(name, error))
        };
        load(TASKS)?;
        load(FILES)?;
        let mappings = load(MAPPINGS)
            .inspect_err(|error| tracing::debug!("mappings are read from /proc: {error}"));
        Ok(Self {
            has_mappings: mappings.is_ok(),
            scans: 0,
            filter: object.take_map("MOUNT_FILTER")?,
            devices: object.take_map("DEVICES")?,
            loop_directories: object.take_map("LOOP_DIRECTORIES")?,
            object,
            kernel,
        })
    }

    fn open(&mut self, (name, _): (&'static str, &str)) -> Result<File, LoadError> {
        let program: &mut Iter = self.object.program(name)?;
        let link = program.attach().and_then(|link| program.take_link(link));
        link.map_err(failed)?.into_file().map_err(failed)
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
        let mut holds = HoldList::new(wanted.every_path);
        let mut filter = mount_filter(wanted, table, node);
        self.scans = self.scans.wrapping_add(1);
        (filter.scan, filter.paths_in_a_row) = (self.scans, holds.listed_of_each());
        self.filter.set(0, filter, 0).map_err(failed)?;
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
                hold_records::read(iterator, &LoopDevices::new(), &mut holds).map(|()| holds)
            })
        });
        for iterator in [FILES, TASKS] {
            hold_records::read(self.open(iterator)?, &loops, &mut holds).map_err(failed)?;
        }
        let mut holds = holds.into_vec();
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
