//! The costly state, read for the pods in a plan.

mod cni;
mod csi;
mod devices;
mod fuse;
mod holds;
mod jobs;
mod kernel_scan;
mod proc_holds;
mod threads;
mod tree;
mod waiting;

use tracer_core::node::observation::{Inspection, Plan};

pub use self::holds::pid_namespace_gap;
use self::jobs::collect;
pub use self::kernel_scan::{KernelScan, KernelScanner, Loop, Wanted};
use crate::host::discovery::LinuxHost;
use crate::host::mounts::NodeMounts;
use crate::host::survey::Processes;

pub fn read(
    node: &LinuxHost,
    surveyed: &NodeMounts,
    processes: &Processes,
    iterators: &mut dyn KernelScanner,
    plan: &Plan,
) -> Inspection {
    let mut inspection = Inspection {
        gaps: surveyed.gaps.clone(),
        ..Inspection::default()
    };
    let arguments = (!plan.processes.is_empty()).then(|| threads::arguments(plan));
    let cni_deletions = plan.wants_cni_calls.then(|| cni::deletions(processes));
    let waiting_calls = (plan.wants_waiting_calls || plan.has_served_mounts)
        .then(|| waiting::calls(node, processes, plan));
    // Of the rest, holders come first: they may be about to let go.
    holds::read(surveyed, processes, iterators, plan, &mut inspection);
    inspection.threads = threads::read(plan);
    inspection.freezes = threads::freezes(&surveyed.fs, plan);
    inspection.missing_drivers = csi::missing_drivers(&surveyed.fs, &node.roots, plan);
    tree::read(surveyed, &node.roots, plan, &mut inspection);
    let has_survivors = inspection.threads.iter().any(|thread| thread.is_dying);
    if plan.has_served_mounts || has_survivors {
        fuse::read(surveyed, plan, &mut inspection);
    }

    let gaps = &mut inspection.gaps;
    inspection.arguments = collect(arguments, "the arguments of the pod's processes", gaps);
    inspection.cni_deletions = collect(cni_deletions, "running CNI plugins", gaps);
    inspection.waiting_calls = collect(waiting_calls, "calls that have not returned", gaps);
    inspection
}
