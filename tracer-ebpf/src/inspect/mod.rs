//! The costly state, read for the pods in a plan.

mod cni;
mod csi;
mod devices;
mod fuse;
mod holds;
mod iterators;
mod proc_holds;
mod threads;
mod tree;
mod waiting;

use std::collections::BTreeMap;
use std::time::Duration;

use tracer_core::id::Pid;
use tracer_core::observation::{Gap, Inspection, Plan};

pub use self::holds::pid_namespace_gap;
pub use self::iterators::LazyIterators;
use crate::deadline::Job;
use crate::node::Node;
use crate::survey::{Sighting, Surveyed};

/// For each read of other processes' memory. They run side by side.
const MEMORY_DEADLINE: Duration = Duration::from_millis(700);

type Processes = BTreeMap<Pid, Sighting>;

/// A job's result, or nothing and a gap that says what is missing.
fn collect<T: Default>(job: Option<Job<T>>, what: &'static str, gaps: &mut Vec<Gap>) -> T {
    job.map_or_else(T::default, |job| {
        job.wait().unwrap_or_else(|missed| {
            gaps.push(Gap::Unread {
                what,
                reason: missed.to_string(),
            });
            T::default()
        })
    })
}

pub fn read(
    node: &Node,
    surveyed: &Surveyed,
    processes: &Processes,
    iterators: &mut LazyIterators,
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
