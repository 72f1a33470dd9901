//! The state of the whole node that is cheap to read. No volume is entered.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use tracer_core::model::{Clock, Gap, Name, NodePath, Pid, PodUid, Volume};
use tracer_core::node::cgroup::CgroupOwner;
use tracer_core::node::layout::{Roots, parse_hosts, parse_log_directory};
use tracer_core::node::observation::{
    Actor, Kubelet, LogDirectory, PodCgroup, PodDirectory, Process, RunState, Survey,
    VolumeDirectory, WindowsSurvey,
};

use crate::live::clock::clock;
use crate::live::host::WindowsHost;
use crate::live::sys::file::{list, os_path};
use crate::live::sys::process::{self, Listed};
use crate::live::sys::system;

/// Programs that are a service on another program's behalf.
const SERVICE_WRAPPERS: [&str; 2] = ["nssm.exe", "winsw.exe"];

pub fn read(node: &WindowsHost) -> (Survey, Vec<Gap>) {
    let clock = clock();
    let (listed, failure) = match process::list() {
        Ok(listed) => (listed, None),
        Err(error) => (
            Vec::new(),
            Some(Gap::Unread {
                what: "the node's processes",
                reason: error.to_string(),
            }),
        ),
    };
    let mut inventory = node.inventory(&listed);
    inventory.gaps.extend(failure);
    let processes = processes(&listed, &inventory.owners, clock);
    let kubelet = node.kubelet_among(&listed);
    let logs = logs(&node.roots);
    let directories = directories(&node.roots, &logs);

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
        let wrapper = wrappers
            .iter()
            .find(|it| it.pid == process.parent && it.started <= process.started);
        services
            .get(&wrapper.map_or(process.pid, |wrapper| wrapper.pid))
            .cloned()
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
        unit: service_of(process),
        namespace: None,
    };
    listed
        .iter()
        .map(|process| (process.pid, read(process)))
        .collect()
}

fn logs(roots: &Roots) -> Vec<LogDirectory> {
    let read = |name: String| {
        let directory = roots.pod_logs.join(name);
        let (uid, pod) = parse_log_directory(directory.file_name())?;
        Some(LogDirectory {
            uid,
            pod,
            has_container_logs: !list(&directory).is_empty(),
        })
    };
    list(&roots.pod_logs).into_iter().filter_map(read).collect()
}

fn directories(roots: &Roots, logs: &[LogDirectory]) -> BTreeMap<PodUid, PodDirectory> {
    let uids = list(&roots.pods())
        .into_iter()
        .filter_map(|name| PodUid::parse(name.to_lowercase()));
    let read = |uid: PodUid| {
        let is_named = logs.iter().any(|logs| logs.uid == uid);
        let directory = directory(&roots.pod(&uid), is_named);
        (uid, directory)
    };
    uids.map(read).collect()
}

fn directory(pod: &NodePath, is_named: bool) -> PodDirectory {
    let within = |directory: NodePath| {
        list(&directory)
            .into_iter()
            .map(move |name| directory.join(name))
    };
    let entries: Vec<NodePath> = within(pod.clone()).collect();
    let entry = |name: &str| {
        entries
            .iter()
            .find(|entry| entry.file_name() == name.as_bytes())
    };
    let volumes = entry("volumes")
        .cloned()
        .into_iter()
        .flat_map(within)
        .flat_map(|plugin| {
            within(plugin.clone()).map(move |path| VolumeDirectory {
                volume: Volume::new(plugin.file_name(), path.file_name()),
                path,
                csi: None,
            })
        });
    let hosts = entry("etc-hosts");
    PodDirectory {
        has_run: hosts.is_some() || entry("containers").is_some(),
        volumes: volumes.collect(),
        block_volumes: Vec::new(),
        host_name: hosts
            .filter(|_| !is_named)
            .and_then(|hosts| parse_hosts(&fs::read(os_path(hosts)).ok()?)),
    }
}
