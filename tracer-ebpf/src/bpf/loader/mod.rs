//! Loading the kernel programs, fitted to the running kernel.

mod btf;
mod error;
mod layout;
mod link;
mod machine;
mod scan_object;
mod sys;
pub mod wrappers;

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::sync::OnceLock;
use std::thread;

use aya::maps::{Map, MapError};
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use rustix::process::{Resource, Rlimit, chroot, getrlimit, setrlimit};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use zerocopy::IntoBytes;

pub use self::error::LoadError;
use self::layout::Layout;
use self::link::Reads;
pub use self::scan_object::{IteratorLink, MAX_DEVICES, Program as IteratorProgram, ScanObject};
pub use self::sys::link_tracepoint;
use self::wrappers::{TASK_WORK, WRAPPERS, Wrapper};
use crate::abi::{Machine, MountFilter, Roots, SHARED_SLOTS};
use crate::host::procfs::Task;

/// Of the iterators, the cast, task work and the wrappers.
const FUNCTION_BEGINNINGS: [&[u8; 6]; 6] = [
    b"bpf_it", b"bpf_rd", b"task_w", b"__x64_", b"__ia32", b"__arm6",
];

/// The entries of each of the tracer's maps. The iterators' stay at their smallest.
const MAP_SIZES: [(&str, u32); 6] = [
    // In bytes. A burst of 20,000 removals fits while podhold is busy with a scan.
    ("EVENTS", 4 << 20),
    ("SPILLED", 4096),
    ("DESCRIPTORS", 16_384),
    ("OPENERS", 4096),
    ("UMOUNTING", 4096),
    ("POD_UIDS", 8192),
];

/// At 21 kB each. The CPUs beyond these take turns with the shared slots.
const MOST_CPU_SLOTS: u32 = 512;

// SAFETY: both are `repr(C)`, and zerocopy has checked that any bytes are a value.
unsafe impl aya::Pod for Roots {}
// SAFETY: as above.
unsafe impl aya::Pod for MountFilter {}

pub struct Kernel {
    layout: Layout,
    machine: Machine,
    /// The functions that programs may be attached to, with their ids.
    targets: Vec<(u32, Vec<u8>)>,
    pub unseen_kinds: Vec<&'static str>,
    pid_namespace: u32,
    reads: Reads,
}

impl Kernel {
    /// It is read once, since the tracer and the scanner both need it.
    pub fn get() -> Result<&'static Self, LoadError> {
        static KERNEL: OnceLock<Result<Kernel, LoadError>> = OnceLock::new();
        KERNEL
            .get_or_init(Self::read)
            .as_ref()
            .map_err(Clone::clone)
    }

    fn read() -> Result<Self, LoadError> {
        let kernel = kernel_btf().map_err(|error| LoadError::NoBtf(error.to_string()))?;
        let loop_module = fs::read("/sys/kernel/btf/loop").unwrap_or_default();
        let mut btf = btf::Btf::default();
        btf.add(&kernel)
            .ok_or_else(|| LoadError::NoBtf("its format is unknown".to_owned()))?;
        // There is none if the driver is built in, or has not been loaded.
        btf.add(&loop_module);
        let layout = Layout::read(&btf)?;
        let mut functions = btf.functions(&FUNCTION_BEGINNINGS);
        let reads = Reads::best(&btf, &functions);
        functions.retain(|(_, name)| is_target(name));
        Ok(Self {
            unseen_kinds: layout.unseen_kinds(&btf),
            targets: functions,
            machine: machine::read(&btf)?,
            pid_namespace: Task::own().namespace("pid").unwrap_or_default(),
            reads,
            layout,
        })
    }

    pub fn reaches_loop_files(&self) -> bool {
        self.layout.reaches_loop_files()
    }

    pub fn lists_processes(&self) -> bool {
        self.layout.lists_processes()
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        let mut targets = self.targets.iter();
        targets.find_map(|(id, own)| (own == name.as_bytes()).then_some(*id))
    }

    /// What aya needs to load a program for a function.
    pub fn attach_targets(&self) -> Result<aya::Btf, LoadError> {
        let parsed = aya::Btf::parse(&btf::index_of(&self.targets), aya::Endianness::default());
        parsed.map_err(|error| LoadError::during("find the kernel's functions", error))
    }

    /// Creates the tracer's maps, and has `finish` load the programs that it needs.
    pub fn load_tracer<T>(
        &self,
        finish: impl Fn(Object) -> Result<T, LoadError>,
    ) -> Result<T, LoadError> {
        self.load(|bytes| finish(Object::new(bytes, &self.machine)?))
    }

    /// The same for the iterators, which share code with the tracer but no maps.
    pub fn load_iterators<T>(
        &'static self,
        finish: impl Fn(ScanObject) -> Result<T, LoadError>,
    ) -> Result<T, LoadError> {
        self.load(|bytes| finish(ScanObject::new(self, bytes)?))
    }

    fn load<T>(&self, load: impl Fn(&[u8]) -> Result<T, LoadError>) -> Result<T, LoadError> {
        LoadError::check_capabilities()?;
        raise_memlock_limit();
        let attempt =
            |reads| load(link::fill_in(&self.layout, reads, self.pid_namespace).as_bytes());
        match attempt(self.reads) {
            Err(error) if matches!(self.reads, Reads::Direct { .. }) => {
                tracing::debug!("trying again without direct loads: {error}");
                attempt(Reads::Helper)
            }
            result => result,
        }
    }
}

/// From Linux 6.16 it can be mapped, which spares a cold start a read of each of its 1,500 pages.
fn kernel_btf() -> io::Result<Box<dyn Deref<Target = [u8]>>> {
    const PATH: &str = "/sys/kernel/btf/vmlinux";
    // SAFETY: it is part of the running kernel's image, so it never changes.
    match unsafe { memmap2::MmapOptions::new().map_copy_read_only(&File::open(PATH)?) } {
        Ok(mapped) => Ok(Box::new(mapped)),
        Err(_) => Ok(Box::new(fs::read(PATH)?)),
    }
}

/// A new loader parses all of the kernel's BTF if it finds it, which takes 30 MB and
/// longer than a whole scan, for relocations that rustc never emits. So it is made on a
/// thread whose root directory has no `/sys`. Where that is refused, it is only slower.
fn loader_without_btf<'a>() -> EbpfLoader<'a> {
    let make = || {
        // SAFETY: the descriptor table, which other threads could lose, is not unshared.
        let _ = unsafe { unshare_unsafe(UnshareFlags::FS) }.and_then(|()| chroot("/proc/self/ns"));
        EbpfLoader::new()
    };
    let made = thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, make)
            .ok()?
            .join()
            .ok()
    });
    made.unwrap_or_default()
}

fn is_target(name: &[u8]) -> bool {
    let is_wrapper = |wrapper: &Wrapper| wrapper.name.as_bytes() == name;
    name.starts_with(b"bpf_iter_task")
        || name == TASK_WORK.as_bytes()
        || (name.starts_with(b"__") && WRAPPERS.iter().any(is_wrapper))
}

/// A scratch slot for each CPU that is online. One that comes later uses the shared slots.
fn cpu_slots() -> u32 {
    let online = aya::util::online_cpus().unwrap_or_default();
    let last = online.into_iter().max();
    last.map_or(0, |last| last.saturating_add(1).min(MOST_CPU_SLOTS))
}

/// With logging off, the verifier drops the probes' log statements as dead code.
fn log_level() -> &'static u8 {
    const DEBUG: u8 = aya_log::Level::Debug as u8;
    if tracing::enabled!(tracing::Level::DEBUG) {
        &DEBUG
    } else {
        &0
    }
}

/// Before 5.11, maps count as locked memory. Where this is refused they may still fit.
fn raise_memlock_limit() {
    let allowed = getrlimit(Resource::Memlock).maximum;
    let _ = [None, allowed].into_iter().find(|limit| {
        let limits = Rlimit {
            current: *limit,
            maximum: *limit,
        };
        setrlimit(Resource::Memlock, limits).is_ok()
    });
}

/// Dropping it detaches and unloads its programs.
pub struct Object(pub Ebpf);

impl Object {
    fn new(bytes: &[u8], machine: &Machine) -> Result<Self, LoadError> {
        let mut loader = loader_without_btf();
        loader
            .btf(None)
            // The log is only asked for once a load has failed.
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("MACHINE", machine.as_bytes(), true)
            .override_global(aya_log::LEVEL, log_level(), true);
        loader.map_max_entries("SCRATCH", SHARED_SLOTS + cpu_slots());
        for (name, size) in MAP_SIZES {
            loader.map_max_entries(name, size);
        }
        loader
            .load(bytes)
            .map(Self)
            .map_err(|error| LoadError::during("create its BPF maps", error))
    }

    pub fn take_map<M: TryFrom<Map, Error = MapError>>(
        &mut self,
        name: &str,
    ) -> Result<M, LoadError> {
        let map = self.0.take_map(name).ok_or_else(|| missing(name))?;
        map.try_into()
            .map_err(|error| LoadError::during(format!("use the map {name}"), error))
    }

    pub fn program<'a, P>(&'a mut self, name: &'static str) -> Result<&'a mut P, LoadError>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program = self.0.program_mut(name).ok_or_else(|| missing(name))?;
        program
            .try_into()
            .map_err(|error| LoadError::of_program(name, error))
    }
}

fn missing(name: &str) -> LoadError {
    LoadError::Other {
        step: format!("find {name}"),
        reason: "the probe object does not have it".to_owned(),
    }
}
