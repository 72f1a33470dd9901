//! The state of the whole node that is cheap to read. No volume is entered.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tracer_core::model::{Clock, Gap, Name, Pid};
use tracer_core::node::cgroup::CgroupOwner;
use tracer_core::node::layout::{self, ReadFailures, Reader, Subject};
use tracer_core::node::observation::{
    Actor, Kubelet, PodCgroup, Process, RunState, Survey, WindowsSurvey,
};

use crate::live::clock::clock;
use crate::live::host::WindowsHost;
use crate::live::sys::file::Files;
use crate::live::sys::process::{self, Listed};
use crate::live::sys::system;

const PROCESSES: Subject = Subject::Essential("the node's processes");
/// Programs that are a service on another program's behalf.
const SERVICE_WRAPPERS: [&str; 4] = ["nssm.exe", "winsw.exe", "kube-log-runner.exe", "rke2.exe"];

/// The gaps beside the survey are those that matter only to an inspection.
pub fn read(node: &WindowsHost) -> (Survey, Vec<Gap>) {
    let clock = clock();
    let failures = ReadFailures::default();
    let reader = Reader {
        files: &Files,
        failures: &failures,
    };
    let listed = process::list().unwrap_or_else(|error| {
        failures.note(PROCESSES, "the process list", error);
        Vec::new()
    });
    let inventory = node.inventory(reader, &listed);
    let processes = processes(&listed, &inventory.owners, clock);
    let kubelet = node.kubelet_among(&listed);
    let logs = layout::read_log_directories(reader, &node.roots.pod_logs);
    let directories = layout::read_pods(reader, &node.roots, &logs);

    let with_logs = logs.iter().map(|logs| &logs.uid);
    let remains = with_logs
        .chain(&inventory.with_layers)
        .filter(|uid| !directories.contains_key(uid));
    let hidden = PodCgroup {
        paths: Vec::new(),
        has_hidden_processes: true,
    };
    let survey = Survey {
        windows: WindowsSurvey {
            remains: remains
                .collect::<BTreeSet<_>>()
                .into_iter()
                .cloned()
                .collect(),
            unclaimed_layers: inventory.unclaimed_layers,
            kubelet_service: match kubelet {
                Kubelet::Running(pid) => {
                    processes.get(&pid).and_then(|kubelet| kubelet.unit.clone())
                }
                Kubelet::Down | Kubelet::Unknown => None,
            },
        },
        cgroups: inventory
            .with_hidden_processes
            .into_iter()
            .map(|uid| (uid, hidden.clone()))
            .collect(),
        containers: inventory.containers,
        clock,
        kubelet,
        directories,
        logs,
        processes,
        gaps: failures.gaps(),
        ..Survey::default()
    };
    (survey, inventory.gaps)
}

fn processes(
    listed: &[Listed],
    owners: &HashMap<Pid, CgroupOwner>,
    clock: Clock,
) -> BTreeMap<Pid, Process> {
    let services = system::services();
    let wrappers: Vec<&Listed> = listed
        .iter()
        .filter(|it| SERVICE_WRAPPERS.iter().any(|name| it.is(name)))
        .collect();
    let service_of = |process: &Listed| -> Option<Name> {
        let wrapper_of = |child: &&Listed| {
            let is_parent = |it: &&Listed| it.pid == child.parent && it.started <= child.started;
            wrappers.iter().copied().find(is_parent)
        };
        let mut line =
            std::iter::successors(Some(process), wrapper_of).take(SERVICE_WRAPPERS.len());
        line.find_map(|process| services.get(&process.pid).cloned())
    };
    let read = |process: &Listed| Process {
        actor: Actor {
            pid: process.pid,
            comm: process.name.clone(),
            cgroup: owners.get(&process.pid).cloned(),
        },
        parent: process.parent,
        started: clock.moment_of(process.started),
        state: if process.thread_count == 0 {
            RunState::Zombie
        } else {
            RunState::Runnable
        },
        thread_count: process.thread_count,
        is_dying: false,
        // Windows does not say who handles a shutdown event.
        handles_sigterm: true,
        tracer: None,
        unit: service_of(process),
        namespace: None,
    };
    listed
        .iter()
        .map(|process| (process.pid, read(process)))
        .collect()
}
