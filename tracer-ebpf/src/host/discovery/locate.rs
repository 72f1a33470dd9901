//! Choosing the kubelet root, and the mount namespace in which to read it.

use std::io;
use std::path::PathBuf;

use rustix::process::{geteuid, getpid};
use rustix::thread::{CapabilitySet, capabilities};
use tracer_core::model::{NodePath, Pid};

use super::kubelet::{self, DEFAULT_ROOT, KubeletProcess, Listener};
use crate::host::fs::{Identity, NodeFs};
use crate::host::procfs::Task;

const USUAL_ROOTS: [&str; 5] = [
    DEFAULT_ROOT,
    "/var/lib/k0s/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/rancher/k3s/agent/kubelet",
    "/var/lib/origin/openshift.local.volumes",
];

#[derive(Debug, thiserror::Error)]
pub enum LocateError {
    #[error(
        "podhold needs root to look at other processes. Run it with sudo, or in a privileged pod with hostPID"
    )]
    NoPrivilege,
    #[error(
        "/proc is not that of podhold's pid namespace, so it would name the wrong processes. \
         Mount the right one, or enter the node's mount namespace as well (nsenter -m -p)"
    )]
    ForeignProc,
    #[error(
        "{root} is not a kubelet root: {reason}. Give --kubelet-root the directory that has `pods` in it, as kubelet's --root-dir does"
    )]
    NotARoot { root: NodePath, reason: String },
    #[error(
        "no kubelet is running, and none of the usual places has a kubelet root. Pass \
         --kubelet-root DIR; in a pod, podhold needs hostPID. `podhold demo` works without a node"
    )]
    NoRoot,
    #[error(
        "several kubelets are running; choose one with `nsenter -m -p -t PID podhold ...`, or with --kubelet-root:{0}"
    )]
    SeveralKubelets(String),
    #[error("no verdict is possible, because {0}")]
    Stalled(String),
    #[error("{option} {path} cannot be used: {reason}", path = .path.display())]
    BadOption {
        option: &'static str,
        path: PathBuf,
        reason: io::Error,
    },
}

/// Refuses surroundings in which podhold could only give wrong answers.
pub fn check_privilege() -> Result<(), LocateError> {
    let enough = CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    if !geteuid().is_root() && !capabilities(None).is_ok_and(|sets| sets.effective.contains(enough))
    {
        return Err(LocateError::NoPrivilege);
    }
    let own = std::fs::read_link("/proc/self").ok();
    if own == Some(getpid().as_raw_pid().to_string().into()) {
        Ok(())
    } else {
        Err(LocateError::ForeignProc)
    }
}

/// A root, and who serves it.
#[derive(Clone)]
pub struct Site {
    pub fs: NodeFs,
    pub root: NodePath,
    pub kubelet: Option<KubeletProcess>,
    /// A kubelet answers there, though its process is out of sight.
    pub has_hidden_kubelet: bool,
}

fn pods_in(fs: &NodeFs, root: &NodePath) -> io::Result<Identity> {
    fs.identity(&root.join("pods"))
}

/// podhold's own namespace, then the node's as a `hostPID` pod gets at it.
fn reachable_namespaces() -> impl Iterator<Item = NodeFs> {
    std::iter::once(NodeFs::own()).chain(NodeFs::of(Pid::INIT))
}

impl Site {
    fn served_by(kubelet: KubeletProcess) -> Self {
        Self {
            fs: kubelet.fs.clone(),
            root: kubelet.root(),
            kubelet: Some(kubelet),
            has_hidden_kubelet: false,
        }
    }

    /// Finds the kubelet of a root that `fs` has. Its namespace is then the one that
    /// counts, since the root's mounts may show nowhere else.
    fn of_root(fs: NodeFs, root: NodePath, candidates: Vec<KubeletProcess>) -> Self {
        let pods = pods_in(&fs, &root).ok();
        let has_at =
            |fs: &NodeFs, root: &NodePath| pods.is_some() && pods_in(fs, root).ok() == pods;
        let listener = kubelet::listener(&fs, &root);
        let has_hidden_kubelet = matches!(listener, Listener::Hidden);
        let kubelet = match listener {
            Listener::Process(kubelet) => Some(kubelet),
            _ => candidates
                .into_iter()
                .find(|kubelet| has_at(&kubelet.fs, &kubelet.root())),
        };
        match kubelet {
            Some(kubelet) if has_at(&kubelet.fs, &kubelet.root()) => Self::served_by(kubelet),
            // Its root is set in some way that its command line does not show.
            Some(kubelet) if has_at(&kubelet.fs, &root) => Self {
                root,
                ..Self::served_by(kubelet)
            },
            kubelet => Self {
                fs,
                root,
                kubelet,
                has_hidden_kubelet,
            },
        }
    }

    /// The site of a root that is given as the node has it, or as podhold sees it.
    pub fn given(given: &NodePath, candidates: Vec<KubeletProcess>) -> Result<Self, LocateError> {
        let own = NodeFs::own();
        let Err(reason) = pods_in(&own, &own.canonical(given)) else {
            return Ok(Self::of_root(own.clone(), own.canonical(given), candidates));
        };
        let serving = candidates
            .iter()
            .filter(|kubelet| kubelet.root() == kubelet.fs.canonical(given));
        let mut places = serving
            .map(|kubelet| kubelet.fs.clone())
            .chain(reachable_namespaces());
        match places.find(|fs| pods_in(fs, &fs.canonical(given)).is_ok()) {
            Some(fs) => Ok(Self::of_root(fs.clone(), fs.canonical(given), candidates)),
            None if own.identity(given).is_ok() => Err(LocateError::NotARoot {
                root: given.clone(),
                reason: "it has no `pods` directory".to_owned(),
            }),
            None => Err(LocateError::NotARoot {
                root: given.clone(),
                reason: reason.to_string(),
            }),
        }
    }

    pub fn detect(mut candidates: Vec<KubeletProcess>) -> Result<Self, LocateError> {
        let mut seen = Vec::new();
        candidates.retain(|kubelet| match pods_in(&kubelet.fs, &kubelet.root()) {
            Ok(pods) if !seen.contains(&pods) => {
                seen.push(pods);
                true
            }
            _ => false,
        });
        // A host also sees the kubelets of the nodes that run in its containers.
        let own_pids = Task::own().namespace("pid");
        let distance = |kubelet: &KubeletProcess| {
            (
                kubelet.fs.way_in.is_some(),
                Task::process(kubelet.pid).namespace("pid") != own_pids,
            )
        };
        let nearest = candidates.iter().map(distance).min();
        let is_far = nearest.is_none_or(|(_, is_in_other_pid_namespace)| is_in_other_pid_namespace);
        candidates.retain(|kubelet| Some(distance(kubelet)) == nearest);

        let usual = reachable_namespaces().filter(|_| is_far).find_map(|fs| {
            let mut roots = USUAL_ROOTS.iter().map(|root| fs.canonical(root));
            let root = roots.find(|root| pods_in(&fs, root).is_ok())?;
            Some((fs, root))
        });
        match (usual, &candidates[..]) {
            (Some((fs, root)), _) => Ok(Self::of_root(fs, root, candidates)),
            (None, []) => Err(LocateError::NoRoot),
            (None, [only]) => Ok(Self::of_root(only.fs.clone(), only.root(), candidates)),
            (None, several) => {
                let lines = several
                    .iter()
                    .map(|kubelet| format!("\n  pid {}  {}", kubelet.pid, kubelet.root()));
                Err(LocateError::SeveralKubelets(lines.collect()))
            }
        }
    }

    /// Follows a kubelet that has stopped or started since. The root stays what it is.
    pub fn refresh(&mut self, pods: Identity) {
        if self.kubelet.as_ref().is_some_and(KubeletProcess::is_alive) {
            return;
        }
        let candidates = KubeletProcess::all();
        let former = Some(self.fs.clone()).filter(NodeFs::is_reachable);
        let places: Vec<NodeFs> = former
            .into_iter()
            .chain(reachable_namespaces())
            .chain(candidates.iter().map(|kubelet| kubelet.fs.clone()))
            .collect();
        let same = places
            .iter()
            .find(|fs| pods_in(fs, &self.root).ok() == Some(pods));
        // After a reset of the node, the root is a new directory.
        let fs = same.unwrap_or(&places[0]).clone();
        let site = Self::of_root(fs.clone(), self.root.clone(), candidates);
        *self = if site.root == self.root {
            site
        } else {
            Self {
                fs,
                root: self.root.clone(),
                ..site
            }
        };
    }

    pub fn pods(&self) -> io::Result<Identity> {
        pods_in(&self.fs, &self.root)
    }
}
