//! The parts that next steps are made of.

use super::Case;
use crate::model::{Command, Name, NextStep, Pid, PodRef};
use crate::node::observation::{Kubelet, Process};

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

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        self.node.survey.processes.get(&pid)
    }

    pub fn kubelet(&self) -> Option<&Process> {
        match self.node.survey.kubelet {
            Kubelet::Running(pid) => self.process(pid),
            Kubelet::Down | Kubelet::Unknown => None,
        }
    }

    /// The service of which this is the main process.
    pub fn service_of<'p>(&self, process: &'p Process) -> Option<&'p Name> {
        let unit = process
            .unit
            .as_ref()
            .filter(|unit| unit.as_str().ends_with(".service"));
        unit.filter(|_| process.parent == Pid::INIT)
    }

    fn kubelet_unit(&self) -> Name {
        let unit = self.kubelet().and_then(|kubelet| kubelet.unit.clone());
        let unit = unit.filter(|unit| unit.as_str().ends_with(".service"));
        unit.unwrap_or_else(|| Name::new("kubelet"))
    }

    pub fn restart_kubelet(&self) -> Command {
        match &self.node.survey.windows.kubelet_service {
            Some(service) => self.restart_service(service),
            None => self.restart_service(self.kubelet_unit()),
        }
    }

    pub fn restart_service(&self, name: impl AsRef<[u8]>) -> Command {
        match self.is_windows() {
            // Without `-Force` it refuses a service that others depend on.
            true => Command::powershell("Restart-Service -Force").arg(name),
            false => Command::new("systemctl restart").arg(name),
        }
    }

    /// Ends a process at once.
    pub fn kill(&self, pid: Pid) -> Command {
        match self.is_windows() {
            true => Command::powershell("Stop-Process -Force -Id").arg(pid.to_string()),
            false => signal("kill -KILL", pid),
        }
    }

    /// What kubelet has logged about this pod.
    pub fn kubelet_log(&self) -> Command {
        if self.is_windows() {
            // Where kubelet logs on Windows is up to whoever installed it.
            return Command::powershell("kubectl get events -A --field-selector")
                .arg(format!("involvedObject.uid={}", self.uid));
        }
        Command::new("journalctl -n 20 -u")
            .arg(self.kubelet_unit())
            .words("-g")
            .arg(self.uid.as_str())
    }

    /// The pod's events, or failing its name, kubelet's log.
    pub fn describe_pod(&self) -> Command {
        kubectl(&self.name(), "describe").unwrap_or_else(|| self.kubelet_log())
    }

    /// For a mount that only its CSI driver may undo.
    pub fn leave_to_csi(&self, advice: &str) -> NextStep {
        let advice = format!("{advice}, since the CSI driver has to release the volume itself");
        NextStep::new(advice, self.restart_kubelet())
    }
}
