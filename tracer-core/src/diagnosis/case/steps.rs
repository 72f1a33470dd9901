//! The parts that next steps are made of. No text from a log enters any of them.

use super::{Case, Service};
use crate::diagnosis::thresholds::MIN_FREE_BYTES;
use crate::model::{
    Command, Culprit, CulpritKind, Gate, LogWriter, Name, NextStep, Pid, PodRef, Risk,
};
use crate::node::observation::{Disk, StagedVolume, is_unnamed};

pub fn kubectl(pod: &PodRef, verb: &'static str) -> Option<Command> {
    let (namespace, name) = pod.exact()?;
    Some(
        Command::new("kubectl -n")
            .arg(namespace)
            .words(verb)
            .words("pod")
            .arg(name),
    )
}

pub fn signal(name: &'static str, pid: Pid) -> Command {
    Command::new(name).arg(pid.to_string())
}

impl Case<'_> {
    /// Runs a command in kubelet's mount namespace.
    pub fn on_node(&self, command: Command) -> Command {
        match self.node.survey.way_in {
            Some(pid) => Command::new("nsenter -m -t")
                .arg(pid.to_string())
                .run(&command),
            None => command,
        }
    }

    /// Restarts kubelet, unless it would forget a volume that is still staged. It would then report
    /// the volume as unused, and the disk would be detached under its mount.
    pub fn make_kubelet_forget(&self) -> NextStep {
        let survey = &self.node.survey;
        let is_at_risk = |staged: &StagedVolume| {
            survey.mounts.has_point(survey.namespace, &staged.path)
                && !self.node.is_published(&staged.path)
        };
        if survey.staged_volumes.iter().any(is_at_risk) || self.has_failed_disk() {
            let advice = "do not restart kubelet while a volume that no pod accounts for is still \
                          staged, or a disk has failed; read what it has logged";
            return NextStep::reads(advice, self.kubelet_log());
        }
        let advice =
            "restart kubelet, so that it reads the node anew; running containers are left alone";
        self.restart(Service::Kubelet, Risk::Destroys, advice)
    }

    /// Whether a disk refuses writes, so that kubelet or the runtime would not start again.
    pub fn has_failed_disk(&self) -> bool {
        self.node
            .survey
            .disks
            .iter()
            .any(|disk| disk.is_read_only || is_full(disk))
    }

    /// Ends a process at once, unless it is the system's or has no name.
    pub fn end_process(&self, advice: &str, pid: Pid, comm: &Name) -> NextStep {
        if (self.terms().is_system_process)(comm) || is_unnamed(comm) {
            let advice = "do not end this process, since the node may depend on it; to check again";
            return NextStep::reads(advice, self.podhold("why"));
        }
        self.end(advice, (self.terms().command)(self.terms().kill), &[pid])
    }

    /// What kubelet has logged about this pod.
    pub fn kubelet_log(&self) -> Command {
        let word = if self.abandoned_stagings().next().is_some() {
            "UnmountDevice"
        } else {
            self.uid.as_str()
        };
        self.search_log(Service::Kubelet, Some(word))
    }

    /// The end of kubelet's log, for an error that does not name the pod's UID.
    pub fn kubelet_log_tail(&self) -> Command {
        self.search_log(Service::Kubelet, None)
    }

    /// The end of the runtime's log. It knows containers, and not pods.
    pub fn runtime_log(&self) -> Command {
        self.search_log(Service::Runtime, None)
    }

    pub fn log_of(&self, writer: LogWriter) -> Command {
        if writer == LogWriter::Kubelet {
            self.kubelet_log()
        } else {
            self.runtime_log()
        }
    }

    /// Shows the log of a gate's owner.
    pub fn read_log_of(&self, owner: &Culprit) -> NextStep {
        let of_pod = owner.pod.as_ref().and_then(PodRef::exact);
        match (owner.kind, of_pod) {
            (CulpritKind::CsiDriver | CulpritKind::DraDriver, Some((namespace, name))) => {
                NextStep::reads(
                    "read the driver's log on this node",
                    Command::new("kubectl -n")
                        .arg(namespace)
                        .words("logs")
                        .arg(name)
                        .words("--all-containers --tail=50"),
                )
            }
            (CulpritKind::Runtime | CulpritKind::CniPlugin | CulpritKind::Container, _)
                if self.has_log(LogWriter::Runtime)
                    || self.service_name(Service::Runtime).is_some() =>
            {
                NextStep::reads("read the runtime's log", self.runtime_log())
            }
            _ if self.gate == Some(Gate::ApiServer) => {
                NextStep::reads("read kubelet's log", self.kubelet_log_tail())
            }
            _ => NextStep::reads("read what kubelet has logged", self.kubelet_log()),
        }
    }

    /// The pod's events, or failing its name, kubelet's log.
    pub fn describe_pod(&self) -> Command {
        kubectl(&self.name(), "describe").unwrap_or_else(|| self.kubelet_log())
    }

    /// Runs one of podhold's own commands on this pod.
    pub fn podhold(&self, words: &'static str) -> Command {
        let pod = Some(self.uid.as_str()).filter(|_| !self.uid.is_of_node());
        (self.terms().command)("podhold").words(words).args(pod)
    }

    /// The step for a pod that should go by itself.
    pub fn await_retry(&self) -> NextStep {
        NextStep::reads(
            "wait for the next attempt, which this traces",
            self.podhold("why --wait 130s"),
        )
    }
}

pub fn is_full(disk: &Disk) -> bool {
    disk.free_bytes.is_some_and(|free| free < MIN_FREE_BYTES) || disk.free_inodes == Some(0)
}
