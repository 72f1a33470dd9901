//! The processes as the kernel lists them at once, with one read of `/proc` for each set of cgroups.

use std::collections::HashMap;

use tracer_core::model::Pid;
use tracer_core::node::mount::NamespaceId;

use crate::host::procfs::{Membership, Stat, Task};

pub trait ProcessLister {
    /// `None` where only `/proc` can tell.
    fn list(&mut self) -> Option<Vec<Listed>>;
}

/// Processes have the same one if they are in the same cgroup in every hierarchy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CgroupSet(pub u64);

pub struct Listed {
    pub pid: Pid,
    /// `None` unless it simply runs or sleeps. `/proc` has the last word on any other state.
    pub stat: Option<Stat>,
    pub cgroups: CgroupSet,
    pub namespace: NamespaceId,
}

pub struct Listing {
    pub processes: Vec<Listed>,
    /// A set is missing if its cgroups are in doubt.
    pub memberships: HashMap<CgroupSet, Membership>,
}

impl Listing {
    pub fn read(lister: &mut dyn ProcessLister) -> Option<Self> {
        let own = Task::process(Pid(std::process::id())).stat()?;
        Self::checked(lister, own.start_ticks, |pid| {
            Some(Task::process(pid).cgroups().ok()?.membership())
        })
    }

    fn checked(
        lister: &mut dyn ProcessLister,
        own_start: u64,
        membership_of: impl Fn(Pid) -> Option<Membership>,
    ) -> Option<Self> {
        let mut samples = HashMap::new();
        for process in lister.list()?.iter().filter(|it| it.stat.is_some()) {
            samples
                .entry(process.cgroups)
                .or_insert_with(|| (process.pid, membership_of(process.pid)));
        }
        // A runtime moves processes between cgroups, and one that has moved speaks for no other.
        let processes = lister.list()?;
        let (mut memberships, own) = (HashMap::new(), Pid(std::process::id()));
        for process in &processes {
            let Some(stat) = &process.stat else { continue };
            // In a time namespace, `/proc` counts from another boot than the kernel does.
            if process.pid == own && stat.start_ticks != own_start {
                return None;
            }
            if let Some((sample, membership)) = samples.get_mut(&process.cgroups)
                && *sample == process.pid
            {
                memberships.extend(membership.take().map(|it| (process.cgroups, it)));
            }
        }
        Some(Self {
            processes,
            memberships,
        })
    }
}

#[cfg(test)]
mod tests {
    use tracer_core::model::Name;
    use tracer_core::node::observation::RunState;

    use super::*;

    const START: u64 = 70;

    /// Each listing has pids with their sets.
    struct Listings(Vec<Vec<(u32, u64)>>);

    impl ProcessLister for Listings {
        fn list(&mut self) -> Option<Vec<Listed>> {
            let listed = |(pid, set)| Listed {
                pid: Pid(pid),
                stat: Some(Stat {
                    comm: Name::new("runc"),
                    state: RunState::Runnable,
                    is_asleep: true,
                    parent: Pid::INIT,
                    flags: 0,
                    thread_count: 1,
                    start_ticks: START,
                    pending_signals: 0,
                    caught_signals: 0,
                }),
                cgroups: CgroupSet(set),
                namespace: NamespaceId(1),
            };
            Some(self.0.remove(0).into_iter().map(listed).collect())
        }
    }

    fn known_sets(before: &[(u32, u64)], after: &[(u32, u64)], own_start: u64) -> Option<Vec<u64>> {
        let lister = &mut Listings(vec![before.to_vec(), after.to_vec()]);
        let listing = Listing::checked(lister, own_start, |_| Some(Membership::default()))?;
        Some(listing.memberships.keys().map(|set| set.0).collect())
    }

    #[test]
    fn a_process_that_has_moved_or_gone_speaks_for_no_set() {
        let before = [(5, 1), (6, 1)];
        assert_eq!(known_sets(&before, &before, START), Some(vec![1]));
        assert_eq!(known_sets(&before, &[(5, 2), (6, 1)], START), Some(vec![]));
        assert_eq!(known_sets(&before, &[(6, 1)], START), Some(vec![]));
    }

    #[test]
    fn a_listing_on_another_clock_than_proc_is_not_used() {
        let own = [(std::process::id(), 1)];
        assert_eq!(known_sets(&own, &own, START + 1), None);
    }
}
