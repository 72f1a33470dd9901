//! Every reference to the mounts in a plan, and to their copies in other namespaces.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use tracer_core::model::{Gap, Pid};
use tracer_core::node::layout::{ReadFailures, Subject};
use tracer_core::node::mount::{Device, MountTable, NamespaceId};
use tracer_core::node::observation::{Hold, HoldOwner, Inspection, Plan};

use super::kernel_scan::{KernelScanner, MappingScan, Wanted, bound_loops};
use super::{devices, proc_holds};
use crate::host::fs::NodeFs;
use crate::host::mounts::NodeMounts;
use crate::host::procfs::Task;
use crate::host::survey::{Processes, read_late};

/// The kernel gives the first pid namespace a fixed inode number.
const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;

const OTHER_MOUNTS: Subject = Subject::Detail("the mounts of other namespaces");

/// Of other namespaces, this many mounts are kept in all, and then this many of each.
const MOST_OTHER_MOUNTS: usize = 8192;
const FIRST_MOUNTS: usize = 256;
/// Beyond those, this many of each file system that a rule may look for.
const MOST_OF_A_DEVICE: usize = 16;

/// The mounts of kubelet's namespace and of every one in `members`.
///
/// An explosion of mounts is copied into each namespace that receives them. The iterators describe
/// a held mount that is in no table, so with those `may_leave_out` loses no holder.
fn all_mounts(
    node: &NodeMounts,
    members: impl Iterator<Item = (NamespaceId, Task)>,
    may_leave_out: bool,
    failures: &ReadFailures,
) -> MountTable {
    let mut seen = BTreeSet::from([node.fs.namespace]);
    let mut others = Vec::new();
    for (namespace, task) in members {
        if seen.contains(&namespace) {
            continue;
        }
        let (start, mut of_device) = (others.len(), HashMap::new());
        let read = NodeFs::visit_mounts(&task, namespace, |mount| {
            let is_early = others.len() < MOST_OTHER_MOUNTS.max(start + FIRST_MOUNTS);
            let mut is_of_note = || {
                let count: &mut usize = of_device.entry(mount.device).or_default();
                *count += 1;
                *count <= MOST_OF_A_DEVICE
            };
            let has_storage =
                mount.is_on_block_device() || mount.has_server() || mount.upper_dir.is_some();
            if !may_leave_out || is_early || (has_storage && is_of_note()) {
                others.push(Arc::new(mount));
            }
        });
        if failures.check(OTHER_MOUNTS, &task, read).is_some() && others.len() > start {
            seen.insert(namespace);
        } else {
            others.truncate(start);
        }
    }
    if others.is_empty() {
        return node.mounts.clone();
    }
    // An id that was freed and used again meanwhile keeps the meaning that the plan gave it.
    others.reverse();
    others.extend_from_slice(node.mounts.shared());
    MountTable::of_shared(others)
}

/// What it returns is for [`add_mappings`].
pub fn read(
    node: &NodeMounts,
    processes: &Processes,
    iterators: &mut dyn KernelScanner,
    plan: &Plan,
    failures: &ReadFailures,
    inspection: &mut Inspection,
) -> Option<MappingScan> {
    let wants_holds = !plan.mounts.is_empty() || !plan.directories.is_empty();
    if !wants_holds && !plan.wants_all_mounts {
        return None;
    }
    let members = || {
        processes
            .iter()
            .filter_map(|(pid, process)| Some((process.namespace?, Task::process(*pid))))
    };
    inspection.mounts = all_mounts(node, members(), true, failures);
    if !wants_holds {
        return None;
    }
    let homes = plan
        .directories
        .iter()
        .filter_map(|directory| node.mounts.containing(node.fs.namespace, directory));
    let planned = plan.mounts.iter().filter_map(|id| node.mounts.get(*id));
    let devices: BTreeSet<Device> = planned.chain(homes).map(|mount| mount.device).collect();
    let wanted = |table: &MountTable| Wanted {
        mounts: plan.relevant_mounts(table, &devices),
        devices: devices.clone(),
        every_path: !plan.directories.is_empty(),
    };

    let loops = bound_loops(failures);
    let scan = iterators.scan(
        &wanted(&inspection.mounts),
        &inspection.mounts,
        node.fs.namespace,
        &loops,
    );
    let (mappings, has_loops) = match scan {
        Ok(scan) => {
            inspection.holds = scan.holds;
            inspection.gaps.extend(scan.gaps);
            (scan.mappings, scan.has_loops)
        }
        Err(reason) => {
            inspection.gaps.push(Gap::NoIterators(reason));
            // Only the iterators can describe a mount that is in no table.
            let threads = processes
                .keys()
                .flat_map(|pid| Task::process(*pid).threads(failures));
            inspection.mounts = all_mounts(
                node,
                threads.filter_map(|(_, thread)| Some((thread.mount_namespace()?, thread))),
                false,
                failures,
            );
            proc_holds::files(processes, &wanted(&inspection.mounts), failures, inspection);
            (None, false)
        }
    };
    read_late_holders(processes, inspection);
    let wanted = wanted(&inspection.mounts);
    if mappings.is_none() {
        proc_holds::mappings(processes, &wanted, failures, inspection);
    }
    if !has_loops {
        let found = devices::loops_by_path(node, &loops, &wanted, failures);
        inspection
            .gaps
            .extend((!found.is_empty()).then_some(Gap::LoopsByPath));
        inspection.holds.extend(found);
    }
    inspection
        .holds
        .extend(devices::swap_files(node, &wanted, failures));
    inspection.nfs_exports = devices::nfs_exports(node, failures);
    leave_out_own(&mut inspection.holds);
    inspection.gaps.extend(pid_namespace_gap());
    mappings
}

pub fn add_mappings(scan: MappingScan, processes: &Processes, inspection: &mut Inspection) {
    match scan.wait().map_err(io::Error::other).flatten() {
        Ok(holds) => {
            inspection.holds.extend(holds);
            leave_out_own(&mut inspection.holds);
            read_late_holders(processes, inspection);
        }
        Err(error) => inspection.gaps.push(Gap::Unread {
            what: "mapped files",
            reason: error.to_string(),
        }),
    }
}

/// It is due at once, since a holder that is this young may not stay.
fn read_late_holders(surveyed: &Processes, inspection: &mut Inspection) {
    let holders = inspection.holds.iter().filter_map(|hold| match hold.owner {
        HoldOwner::Process { pid, .. } => Some(pid),
        HoldOwner::Kernel(_) => None,
    });
    read_late(holders, surveyed, &mut inspection.late_processes);
}

/// What podhold has inherited, its parent holds too, and for longer.
fn leave_out_own(holds: &mut Vec<Hold>) {
    let own = Pid(std::process::id());
    holds.retain(|hold| !matches!(hold.owner, HoldOwner::Process { pid, .. } if pid == own));
}

pub fn pid_namespace_gap() -> Option<Gap> {
    (Task::own().namespace("pid") != Some(FIRST_PID_NAMESPACE)).then_some(Gap::PidNamespace)
}
