//! Naming a culprit as an operator knows it.

use super::{Case, container_of};
use crate::diagnosis::thresholds::MAX_ANCESTORS;
use crate::model::{ContainerId, Culprit, CulpritKind, Holder, HolderKind, Name, NodePath, Pid};
use crate::node::mount::Device;
use crate::node::observation::{Kubelet, Process};
use crate::node::runtimes;

/// The node's own daemons, by how their command names begin. kubelet, the runtime and its shims
/// are known apart from these.
const SYSTEM_PROGRAMS: [&str; 15] = [
    "systemd",
    "dbus-",
    "sshd",
    "auditd",
    "NetworkManager",
    "dockerd",
    "k3s",
    "rke2",
    "k0s",
    "machined",
    "multipathd",
    "iscsid",
    "dmeventd",
    "rpcbind",
    "rpc.",
];

/// The parent of every kernel thread.
const KTHREADD: Pid = Pid(2);

impl<'a> Case<'a> {
    pub fn kubelet(&self) -> Option<&'a Process> {
        match self.node.survey.kubelet {
            Kubelet::Running(pid) => self.process(pid),
            Kubelet::Down | Kubelet::Unknown => None,
        }
    }

    /// The process behind the CRI socket, or else one of its name that does not listen yet.
    pub fn runtime_process(&self) -> Option<&'a Process> {
        let survey = &self.node.survey;
        if let Some(pid) = survey.runtime_pid {
            return self.process(pid);
        }
        let kind = self.node.runtime_kind?;
        survey.processes.values().find(|process| {
            process.actor.comm.as_str() == kind.process
                && process.namespace == Some(survey.namespace)
        })
    }

    /// Whether the node depends on a process, so that no step may end it.
    pub fn is_system_process(&self, pid: Pid) -> bool {
        let Some(process) = self.process(pid) else {
            return pid <= KTHREADD;
        };
        let comm = &process.actor.comm;
        let is_known_daemon = SYSTEM_PROGRAMS
            .iter()
            .any(|name| comm.as_str().starts_with(name))
            || runtimes::RUNTIMES
                .iter()
                .any(|kind| kind.process == comm.as_str())
            || runtimes::is_shim(comm);
        let is_kernel_thread = process.parent == KTHREADD && process.namespace.is_none();
        let runs_pods = self.node.survey.kubelet == Kubelet::Running(pid)
            || self.node.survey.runtime_pid == Some(pid);
        pid <= Pid::INIT
            || is_kernel_thread
            || runs_pods
            || (is_known_daemon && process.actor.cgroup.is_none())
    }

    /// The service of which this is the main process.
    pub fn service_of<'p>(&self, process: &'p Process) -> Option<&'p Name> {
        let unit = process
            .unit
            .as_ref()
            .filter(|unit| unit.as_str().ends_with(".service"))?;
        // What is left of a login or a container is adopted by init too, but started later.
        let is_older =
            |other: &Process| other.unit == process.unit && other.started < process.started;
        (process.parent == Pid::INIT && !self.node.survey.processes.values().any(is_older))
            .then_some(unit)
    }

    /// A process's parent, that one's parent, and so on.
    pub fn ancestors(&self, pid: Pid) -> Vec<Pid> {
        let parent =
            |pid: &Pid| Some(self.process(*pid)?.parent).filter(|parent| *parent > Pid::INIT);
        std::iter::successors(parent(&pid), parent)
            .take(MAX_ANCESTORS)
            .collect()
    }

    fn with_process(&self, culprit: Culprit, process: Option<&Process>) -> Culprit {
        let Some(process) = process else {
            return culprit;
        };
        let pod = process
            .actor
            .cgroup
            .as_ref()
            .map(|owner| self.node.registry.pod(&owner.uid));
        let unit = process.unit.clone().filter(|_| pod.is_none());
        Culprit {
            pid: Some(process.actor.pid),
            pod,
            unit,
            ..culprit
        }
    }

    pub fn process_culprit(&self, process: &Process) -> Culprit {
        self.with_process(
            Culprit::named(CulpritKind::Process, &process.actor.comm),
            Some(process),
        )
    }

    /// A container, by its first process.
    pub fn container_culprit(&self, first: &Process) -> Culprit {
        let id = container_of(first);
        let name = id
            .and_then(|id| self.node.registry.container_name(id))
            .or(self.spec_of(first).map(|(_, spec)| &spec.name));
        let name = name
            .map(Name::as_str)
            .or(id.map(ContainerId::short))
            .unwrap_or(first.actor.comm.as_str());
        Culprit {
            pid: Some(first.actor.pid),
            ..Culprit::named(CulpritKind::Container, name)
        }
    }

    pub fn kubelet_culprit(&self) -> Culprit {
        self.with_process(Culprit::kubelet(), self.kubelet())
    }

    pub fn runtime_culprit(&self) -> Culprit {
        let name = self
            .node
            .runtime_kind
            .map_or("the container runtime", |kind| kind.name);
        self.with_process(
            Culprit::named(CulpritKind::Runtime, name),
            self.runtime_process(),
        )
    }

    pub fn driver_process(&self, driver: &Name) -> Option<&'a Process> {
        self.process(*self.node.inspection.driver_processes.get(driver)?)
    }

    /// A CSI or DRA driver, with its pod on this node.
    pub fn driver_culprit(&self, kind: CulpritKind, driver: &Name) -> Culprit {
        self.with_process(Culprit::named(kind, driver), self.driver_process(driver))
    }

    /// A file system, by where it was first mounted on the node.
    pub fn filesystem_culprit(&self, device: Device) -> Option<Culprit> {
        let mounts = self
            .node
            .survey
            .mounts
            .iter()
            .filter(|mount| mount.device == device);
        let mount = mounts.min_by_key(|mount| (mount.root.depth(), mount.point.depth()))?;
        Some(Culprit::at(CulpritKind::Filesystem, &mount.point))
    }
}

impl From<&Holder> for Culprit {
    fn from(holder: &Holder) -> Self {
        match (&holder.comm, holder.kind) {
            (Some(comm), _) => Self {
                pid: holder.pid,
                pod: holder.pod.clone(),
                unit: holder.unit.clone(),
                ..Self::named(CulpritKind::Process, comm)
            },
            (None, HolderKind::Mount) => Self::at(CulpritKind::Mount, &holder.path),
            (None, _) => match &holder.device {
                Some(device) => Self::at(CulpritKind::Device, &NodePath::new(device)),
                None => Self::at(CulpritKind::File, &holder.path),
            },
        }
    }
}
