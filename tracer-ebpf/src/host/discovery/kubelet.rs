//! Finding kubelet, under whatever name and in whatever namespace it runs.
//!
//! Anybody can name a process kubelet, so only root's counts, and only outside the pods.

use std::{fs, io};

use tracer_core::model::{NodePath, Pid};
use tracer_core::node::distributions::Installation;
use tracer_core::node::layout::{flag, setting};

use super::installation;
use crate::host::fs::NodeFs;
use crate::host::identity::{self, Peer};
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
    pub installation: Installation,
    arguments: Vec<String>,
}

/// What answers on the socket that kubelet keeps in its root.
pub enum Listener {
    Process(KubeletProcess),
    /// One in another pid namespace, or too busy to say who it is.
    Hidden,
    None,
}

fn is_named(pid: &Pid) -> bool {
    let comm = Task::process(*pid).read_whole("comm").unwrap_or_default();
    let comm = comm.trim_ascii_end();
    PROGRAMS.iter().any(|program| comm == program.as_bytes())
}

impl KubeletProcess {
    /// `None` unless root runs it on the host. Nothing that it says is read before that is known.
    fn read(pid: Pid) -> Option<Self> {
        if !identity::is_root_on_host(pid) {
            return None;
        }
        let fs = NodeFs::of(pid)?;
        let start_ticks = Task::process(pid).stat()?.start_ticks;
        let (installation, arguments) = installation::of_kubelet(pid, &fs);
        Some(Self {
            pid,
            start_ticks,
            fs,
            installation,
            arguments,
        })
    }

    /// The name of a process is that of the link that started it, which may lead to `sudo`.
    fn is_genuine(&self) -> bool {
        let listens = || {
            let peer = peer_in(&self.fs, &self.root());
            peer.is_ok_and(|peer| peer.is_some_and(|peer| peer.pid == Some(self.pid)))
        };
        PROGRAMS.iter().any(|program| self.runs(program)) || listens()
    }

    fn runs(&self, program: &str) -> bool {
        let file = Task::process(self.pid).link("exe");
        file.is_ok_and(|file| file.file_name().starts_with(program.as_bytes()))
    }

    /// Every verified process that goes by one of kubelet's names.
    pub fn all() -> Vec<Self> {
        let named = procfs::each_process(|pid| Some(pid).filter(is_named));
        let mut found: Vec<Self> = named
            .unwrap_or_default()
            .into_iter()
            .filter_map(Self::read)
            .filter(Self::is_genuine)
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

    /// A flag that names a file, which may be relative to kubelet's working directory.
    fn path_flag(&self, name: &str) -> Option<NodePath> {
        let path = self.flag(name).filter(|path| !path.is_empty())?;
        if path.starts_with('/') {
            return Some(NodePath::new(path));
        }
        Some(Task::process(self.pid).link("cwd").ok()?.join(path))
    }

    pub fn kubeconfig(&self) -> Option<NodePath> {
        self.path_flag("kubeconfig")
    }

    /// klog ignores `--log-file` unless `--logtostderr` is turned off.
    pub fn log_file(&self) -> Option<NodePath> {
        self.path_flag("log-file")
            .filter(|_| self.flag("logtostderr") == Some("false"))
    }

    /// A top-level value of its configuration. A later [drop-in file] overrides an earlier one.
    ///
    /// [drop-in file]: https://github.com/kubernetes/kubernetes/blob/v1.32.0/cmd/kubelet/app/server.go
    pub fn setting(&self, key: &str) -> Option<String> {
        let mut files = Vec::from_iter(self.path_flag("config"));
        if let Some(directory) = self.path_flag("config-dir") {
            self.add_drop_ins(&self.fs.canonical(directory), &mut files);
        }
        files
            .iter()
            .rev()
            .find_map(|file| setting(&self.fs.read_text(file)?, key))
    }

    /// In the order of Go's `WalkDir`, which follows no link to a directory.
    fn add_drop_ins(&self, directory: &NodePath, files: &mut Vec<NodePath>) {
        let mut names = self.fs.list(directory).unwrap_or_default();
        names.sort();
        for name in names {
            let path = directory.join(&name);
            if fs::symlink_metadata(self.fs.reach(&path)).is_ok_and(|it| it.is_dir()) {
                self.add_drop_ins(&path, files);
            } else if name.ends_with(b".conf") {
                files.push(path);
            }
        }
    }
}

pub fn has_been_used(fs: &NodeFs, root: &NodePath) -> bool {
    TRACES.iter().any(|name| fs.exists(&root.join(name)))
}

pub fn listener(fs: &NodeFs, root: &NodePath) -> Listener {
    match peer_in(fs, root) {
        Ok(Some(Peer { pid: Some(pid), .. })) => {
            KubeletProcess::read(pid).map_or(Listener::None, Listener::Process)
        }
        Ok(Some(Peer { is_root: true, .. }) | None) => Listener::Hidden,
        Ok(Some(_)) | Err(_) => Listener::None,
    }
}

fn peer_in(fs: &NodeFs, root: &NodePath) -> io::Result<Option<Peer>> {
    let stream = fs.connect(&root.join(SOCKET))?;
    Ok(stream.as_ref().and_then(identity::peer))
}
