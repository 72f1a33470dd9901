//! Finding kubelet, under whatever name and in whatever namespace it runs.
//!
//! Anybody can name a process kubelet, so only root's counts, and only outside the pods.

use std::io;
use std::time::Duration;

use tracer_core::model::{NodePath, Pid};
use tracer_core::node::layout::{flag, setting};

use crate::host::deadline::BoundedWorkers;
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
const K3S_DATA: &str = "/var/lib/rancher/k3s";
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
    /// `None` unless root runs it on the host. Nothing that it says is read before that is known.
    fn read(pid: Pid) -> Option<Self> {
        if !identity::is_root_on_host(pid) {
            return None;
        }
        let mut kubelet = Self {
            pid,
            start_ticks: Task::process(pid).stat()?.start_ticks,
            fs: NodeFs::of(pid)?,
            arguments: words(pid, "cmdline"),
        };
        // microk8s keeps the flags in a file.
        let file = kubelet.flag("kubelet-args-file");
        if let Some(flags) = file.and_then(|file| kubelet.read_text(file)) {
            let flags = expand(&flags, &words(pid, "environ"));
            kubelet
                .arguments
                .extend(flags.split_whitespace().map(str::to_owned));
        }
        Some(kubelet)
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
        let is_named = |pid: &Pid| {
            let comm = Task::process(*pid).read_whole("comm").unwrap_or_default();
            PROGRAMS
                .iter()
                .any(|program| comm.trim_ascii_end() == program.as_bytes())
        };
        let mut found: Vec<Self> = procfs::each_process(|pid| Some(pid).filter(is_named))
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

    /// k3s has no flag for it, and writes it to a [fixed place] in its data directory.
    ///
    /// [fixed place]: https://github.com/k3s-io/k3s/blob/eaaf1f8471b6dfbaa3a61268a073671611490212/pkg/agent/config/config.go
    pub fn kubeconfig(&self) -> Option<NodePath> {
        let of_k3s = || {
            let data = self
                .path_flag("data-dir")
                .unwrap_or_else(|| NodePath::new(K3S_DATA));
            self.runs("k3s")
                .then(|| data.join("agent/kubelet.kubeconfig"))
        };
        self.path_flag("kubeconfig").or_else(of_k3s)
    }

    /// klog ignores `--log-file` unless `--logtostderr` is turned off.
    pub fn log_file(&self) -> Option<NodePath> {
        self.path_flag("log-file")
            .filter(|_| self.flag("logtostderr") == Some("false"))
    }

    /// A top-level value of its configuration. A later [drop-in file] overrides an earlier one.
    ///
    /// [drop-in file]: https://github.com/kubeedge/kubeedge/blob/16cd8548eedb81af293b94f27844144c080eaa89/vendor/k8s.io/kubernetes/cmd/kubelet/app/server.go#L272-L276
    pub fn setting(&self, key: &str) -> Option<String> {
        let mut files = Vec::from_iter(self.path_flag("config"));
        if let Some(directory) = self.path_flag("config-dir") {
            let mut names = self
                .fs
                .list(&self.fs.canonical(&directory))
                .unwrap_or_default();
            names.retain(|name| name.ends_with(b".conf"));
            names.sort();
            files.extend(names.iter().map(|name| directory.join(name)));
        }
        files
            .iter()
            .rev()
            .find_map(|file| setting(&self.read_text(file)?, key))
    }

    fn read_text(&self, file: impl AsRef<[u8]>) -> Option<String> {
        String::from_utf8(self.fs.read(&self.fs.canonical(file)).ok()?).ok()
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

/// Replaces each `${NAME}` that the environment has, as microk8s does in its argument files.
fn expand(text: &str, environment: &[String]) -> String {
    let variables = environment.iter().filter_map(|entry| entry.split_once('='));
    variables.fold(text.to_owned(), |text, (name, value)| {
        text.replace(&format!("${{{name}}}"), value)
    })
}

/// The words of `cmdline` or `environ`, or none if the process's memory is locked.
pub fn words(pid: Pid, entry: &'static str) -> Vec<String> {
    static READS: BoundedWorkers = BoundedWorkers::new();
    let read = READS.start(Duration::from_millis(500), move || {
        Task::process(pid).words(entry)
    });
    let words = read.wait().ok().and_then(Result::ok).unwrap_or_default();
    words
        .iter()
        .map(|word| String::from_utf8_lossy(word).into_owned())
        .collect()
}
