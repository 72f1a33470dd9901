//! Makes the mounts and the processes of a snapshot trees, whatever the file says.

use std::collections::{BTreeMap, BTreeSet};

use tracer_core::model::Pid;
use tracer_core::node::mount::{Mount, MountTable};
use tracer_core::node::observation::Process;

/// One member of each cycle. What is its own parent is a root.
fn cycle_members<Id: Copy + Ord>(parents: &BTreeMap<Id, Id>) -> BTreeSet<Id> {
    let mut first_reached_from = BTreeMap::new();
    let mut members = BTreeSet::new();
    for &start in parents.keys() {
        let mut id = start;
        while let Some(&parent) = parents.get(&id).filter(|parent| **parent != id) {
            if let Some(&from) = first_reached_from.get(&id) {
                members.extend((from == start).then_some(id));
                break;
            }
            first_reached_from.insert(id, start);
            id = parent;
        }
    }
    members
}

pub fn cut_mounts(table: &mut MountTable) {
    let roots = cycle_members(&table.iter().map(|mount| (mount.id, mount.parent)).collect());
    if roots.is_empty() {
        return;
    }
    let cut = |mut mount: Mount| {
        if roots.contains(&mount.id) {
            mount.parent = mount.id;
        }
        mount
    };
    *table = table.iter().cloned().map(cut).collect();
}

/// A real scan can have such a cycle too, once a dead parent's pid has been used again.
pub fn cut_processes(processes: &mut BTreeMap<Pid, Process>) {
    let roots = cycle_members(
        &processes
            .iter()
            .map(|(pid, it)| (*pid, it.parent))
            .collect(),
    );
    for (pid, process) in processes.iter_mut() {
        process.actor.pid = *pid;
        if roots.contains(pid) || process.parent == *pid {
            process.parent = Pid::HIDDEN;
        }
    }
    // Every walk up the tree ends at this pid.
    processes.remove(&Pid::HIDDEN);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cycle_is_cut_once_and_a_tree_never() {
        let tree = [(1, 1), (2, 1), (3, 2), (4, 2), (5, 99)];
        assert_eq!(cycle_members(&tree.into()), BTreeSet::new());
        let two_cycles_and_tails = [(1, 2), (2, 3), (3, 2), (4, 3), (5, 6), (6, 7), (7, 5)];
        assert_eq!(cycle_members(&two_cycles_and_tails.into()), [2, 5].into());
    }
}
