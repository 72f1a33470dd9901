//! What the common rules say and advise differently on each operating system.

use super::Case;
use crate::model::{Command, Holder, Name, NodePath, finalizer_removal};
use crate::node::observation::{Kubelet, Plan};
use crate::node::os::Os;

/// One operating system's words and commands.
pub struct OsTerms {
    /// How a container is asked to stop.
    pub stop_request: &'static str,
    /// How it is ended when its grace period is over.
    pub forced_stop: &'static str,
    /// Whether a process shows if it has a handler for the stop request.
    pub shows_handlers: bool,
    /// Whether the pid that the runtime gives is sure to be the node's, and not a virtual machine's.
    pub has_node_pids: bool,
    /// Whether a process is the system's own, and so neither a workload nor to be ended.
    pub is_system_process: fn(&Name) -> bool,
    /// The command that ends a process at once, without its pid.
    pub kill: &'static str,
    pub restart_service: fn(&Name) -> Command,
    pub service_status: fn(&Name) -> Command,
    pub count_files: fn(&NodePath) -> Command,
    /// The last lines of a log that have a word in them, or of all its lines.
    pub search_file: fn(&NodePath, Option<&str>) -> Command,
    pub search_service_log: fn(Option<&Name>, Option<&str>) -> Command,
    /// Completes `kubectl -n NAMESPACE` to a command that removes a pod's first finalizer.
    pub remove_finalizer: fn(Command, &Name, &Name) -> Command,
    /// Begins a command in the node's shell.
    pub command: fn(&'static str) -> Command,
}

const LINUX: OsTerms = OsTerms {
    stop_request: "SIGTERM",
    forced_stop: "SIGKILL",
    shows_handlers: true,
    has_node_pids: true,
    is_system_process: |_| false,
    kill: "kill -KILL",
    restart_service: |name| Command::new("systemctl restart").arg(name),
    service_status: |name| Command::new("systemctl status").arg(name),
    count_files: |path| Command::new("du -sx --inodes").arg(path),
    search_file: |path, word| match word {
        Some(word) => Command::new("grep -aF")
            .arg(word)
            .arg(path)
            .words("| tail -n 20"),
        None => Command::new("tail -n 50").arg(path),
    },
    search_service_log: |unit, word| {
        let journal = Command::new(if word.is_some() {
            "journalctl -n 20"
        } else {
            "journalctl -n 50"
        });
        let unit = unit.into_iter().flat_map(|unit| ["-u", unit.as_str()]);
        journal
            .args(unit)
            .args(word.into_iter().flat_map(|word| ["-g", word]))
    },
    remove_finalizer: |kubectl, pod, finalizer| {
        kubectl
            .words("patch pod")
            .arg(pod)
            .words("--type=json -p")
            .arg(finalizer_removal(finalizer.as_str()))
    },
    command: Command::new,
};

const WINDOWS: OsTerms = OsTerms {
    stop_request: "the shutdown request",
    forced_stop: "termination",
    shows_handlers: false,
    has_node_pids: false,
    is_system_process: crate::node::observation::is_windows_system_process,
    kill: "Stop-Process -Force -Id",
    // Without `-Force` it refuses a service that others depend on.
    restart_service: |name| Command::powershell("Restart-Service -Force").arg(name),
    service_status: |name| Command::powershell("Get-Service").arg(name),
    count_files: |path| {
        Command::powershell("Get-ChildItem -Recurse -Force -LiteralPath")
            .path(path)
            .words("| Measure-Object")
    },
    search_file: |path, word| match word {
        Some(word) => Command::powershell("Select-String -SimpleMatch")
            .arg(word)
            .words("-LiteralPath")
            .path(path),
        None => Command::powershell("Get-Content -Tail 50 -LiteralPath").path(path),
    },
    // Where a service logs is up to whoever installed it, but a pod's Events are always there.
    search_service_log: |_, _| {
        Command::powershell("kubectl get events -A --field-selector reason=FailedKillPod")
    },
    // Each version of PowerShell passes quotes to a program in its own way.
    remove_finalizer: |kubectl, pod, _| kubectl.words("edit pod").arg(pod),
    command: Command::powershell,
};

impl Case<'_> {
    pub fn terms(&self) -> &'static OsTerms {
        match self.node.os {
            Os::Linux => &LINUX,
            Os::Windows => &WINDOWS,
        }
    }

    /// Everything that holds any of the pod's paths.
    pub fn all_holders(&self) -> Vec<Holder> {
        match self.node.os {
            Os::Linux => self.linux_holders(),
            Os::Windows => self.windows_holders(),
        }
    }

    /// Whether a real kubelet has begun its teardown and has not finished. The pods of a scratch
    /// tree have no process to begin with.
    pub fn is_under_way(&self) -> bool {
        let survey = &self.node.survey;
        let is_real = match self.node.os {
            Os::Linux => survey.cgroups.contains_key(self.uid),
            Os::Windows => survey.kubelet != Kubelet::Unknown,
        };
        self.life.is_ending() && is_real
    }

    /// Adds what has to be inspected before the pod can be judged.
    pub fn add_to(&self, plan: &mut Plan) {
        self.add_to_plan(plan);
        if self.node.os == Os::Windows {
            self.add_to_windows_plan(&mut plan.windows);
        }
    }
}
