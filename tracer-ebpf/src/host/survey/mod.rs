//! The state of the whole node that is cheap to read.

pub mod bundles;
mod cgroups;
mod logs;
mod networks;
mod pods;
mod processes;

use tracer_core::node::observation::Survey;

pub use self::bundles::Bundles;
pub use self::cgroups::subtree as cgroup_subtree;
pub use self::processes::{ProcessSummary, Processes};
use crate::host::clock::clock;
use crate::host::discovery::LinuxHost;
use crate::host::mounts::NodeMounts;

pub fn read(node: &LinuxHost, bundles: &mut Bundles) -> (Survey, NodeMounts) {
    let clock = clock();
    let surveyed = NodeMounts::read(node.fs());
    let fs = &surveyed.fs;
    // Files come before processes: a pod whose files say that it has run has its
    // sandbox by then, so one that is starting never looks like one that has ended.
    let directories = pods::read(&surveyed, &node.roots);
    let logs = logs::directories(fs, &node.roots);
    let mut containers = bundles.read(node, fs);
    containers.extend(logs::links(fs, &node.roots));
    let networks = networks::read(fs);
    let mut cgroups = cgroups::read(&surveyed, |uid| directories.contains_key(uid));
    let processes = processes::read();
    cgroups::find_hidden_processes(fs, &mut cgroups, &processes);
    let survey = Survey {
        clock,
        namespace: fs.namespace,
        way_in: fs.way_in,
        mounts: surveyed.mounts.clone(),
        kubelet: node.kubelet(),
        directories,
        logs,
        containers,
        networks,
        cgroups,
        processes,
        ..Survey::default()
    };
    (survey, surveyed)
}
