//! Finding kubelet, under whatever name and in whatever namespace it runs.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use tracer_core::id::Pid;
use tracer_core::layout::{flag, setting};
use tracer_core::path::NodePath;

use crate::host::deadline::BoundedWorkers;
use crate::host::fs::NodeFs;
use crate::host::procfs::{self, Task};

pub const DEFAULT_ROOT: &str = "/var/lib/kubelet";

/// kubelet, and the programs that have it built in.
const PROGRAMS: [&str; 6] = [
    "kubelet",
    "kubelite",
    "hyperkube",
    "k3s",
    "k3s-agent",
    "k3s-server",
];
/// What only a kubelet leaves in its root.
const TRACES: [&str; 2] = ["cpu_manager_state", "pod-resources"];
const SOCKET: &str = "pod-resources/kubelet.sock";

#[derive(Clone, Debug)]
pub struct KubeletProcess {
    pub pid: Pid,
    start_ticks: u64,
    pub fs: NodeFs,
    arguments: Vec<String>,
}

/// What answers on the socket that kubelet keeps in its root.
pub enum Listener {
    Process(KubeletProcess),
    /// One in another pid namespace, or too busy to say who it is.
    Hidden,
    None,
}

impl KubeletProcess {
    fn read(pid: Pid) -> Option<Self> {
        static COMMAND_LINES: BoundedWorkers = BoundedWorkers::new();
        let (task, fs) = (Task::process(pid), NodeFs::of(pid)?);
        let start_ticks = task.stat()?.start_ticks;
        let words = COMMAND_LINES.start(Duration::from_millis(500), move || task.words("cmdline"));
        let words = words.wait().unwrap_or_default();
        let arguments = words
            .iter()
            .map(|word| String::from_utf8_lossy(word).into_owned());
        let mut kubelet = Self {
            pid,
            start_ticks,
            fs,
            arguments: arguments.collect(),
        };
        // microk8s keeps the flags in a file.
        let flags = kubelet
            .flag("kubelet-args-file")
            .and_then(|file| kubelet.read_text(file));
        kubelet.arguments.extend(
            flags
                .iter()
                .flat_map(|flags| flags.split_whitespace())
                .map(str::to_owned),
        );
        Some(kubelet)
    }

    /// Every process that goes by one of kubelet's names.
    pub fn all() -> Vec<Self> {
        let is_named = |pid: &Pid| {
            let comm = Task::process(*pid).read_whole("comm").unwrap_or_default();
            PROGRAMS
                .iter()
                .any(|program| comm.trim_ascii_end() == program.as_bytes())
        };
        let mut found: Vec<Self> = procfs::each_process(|pid| Some(pid).filter(is_named))
            .into_iter()
            .filter_map(Self::read)
            .collect();
        // `k3s kubectl` and its like are no kubelet, and a real one is older than they are.
        found.sort_by_key(|kubelet| (kubelet.start_ticks, kubelet.pid));
        found
    }

    pub fn is_alive(&self) -> bool {
        let stat = Task::process(self.pid).stat();
        stat.is_some_and(|stat| stat.start_ticks == self.start_ticks)
            && Task::process(self.pid).mount_namespace() == Some(self.fs.namespace)
    }

    pub fn root(&self) -> NodePath {
        self.fs.canonical(self.configured_root())
    }

    pub fn configured_root(&self) -> NodePath {
        NodePath::new(self.flag("root-dir").unwrap_or(DEFAULT_ROOT))
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        flag(&self.arguments, name)
    }

    /// A top-level value of its configuration file.
    pub fn setting(&self, key: &str) -> Option<String> {
        setting(&self.read_text(self.flag("config")?)?, key)
    }

    fn read_text(&self, file: &str) -> Option<String> {
        String::from_utf8(self.fs.read(&self.fs.canonical(file))?).ok()
    }
}

pub fn has_been_used(fs: &NodeFs, root: &NodePath) -> bool {
    TRACES.iter().any(|name| fs.exists(&root.join(name)))
}

pub fn listener(fs: &NodeFs, root: &NodePath) -> Listener {
    match fs.connect(&root.join(SOCKET)) {
        Ok(stream) => {
            let process = stream
                .as_ref()
                .and_then(peer)
                .and_then(KubeletProcess::read);
            process.map_or(Listener::Hidden, Listener::Process)
        }
        Err(_) => Listener::None,
    }
}

/// rustix's own call cannot return the pid 0 of a process in another namespace.
fn peer(stream: &OwnedFd) -> Option<Pid> {
    let mut credentials = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of_val(&credentials) as libc::socklen_t;
    // SAFETY: the descriptor is open, and `len` is the size of the buffer.
    let result = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut credentials).cast(),
            &mut len,
        )
    };
    (result == 0 && credentials.pid > 0).then_some(Pid(credentials.pid as u32))
}
