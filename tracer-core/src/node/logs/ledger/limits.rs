//! Keeps the ledger's tables within their sizes.

use std::collections::HashMap;

use super::{Attempts, Ledger};

/// A full table is cut to half of its size.
const MOST_OPERATIONS: usize = 8192;
const MOST_PODS: usize = 16_384;
const MOST_CONTAINERS: usize = 32_768;

impl Ledger {
    pub fn is_full(&self) -> bool {
        let most_pods = self
            .pods
            .len()
            .max(self.names.len())
            .max(self.volumes.len());
        self.operations.len() > MOST_OPERATIONS
            || most_pods > MOST_PODS
            || self.owners.len() > MOST_CONTAINERS
    }

    /// Makes room. What is still open goes last, and takes its pod's names along.
    pub fn shrink(&mut self, is_open: impl Fn(&Self, &Attempts) -> bool) {
        let open: Vec<_> = self
            .operations
            .iter()
            .filter(|(_, attempts)| is_open(self, attempts))
            .map(|(key, attempts)| (*key, self.joined(&attempts.about)))
            .collect();
        let mut operations = std::mem::take(&mut self.operations);
        let mut kept = HashMap::with_capacity(MOST_OPERATIONS + 1);
        for (key, about) in open {
            if let Some(pod) = about.uid.as_ref().and_then(|uid| self.pods.get_mut(uid)) {
                pod.position = pod
                    .position
                    .max(operations[&key].position)
                    .saturating_add(MOST_PODS as u64);
            }
            kept.extend(
                operations
                    .remove(&key)
                    .map(|attempts| (key, Attempts { about, ..attempts })),
            );
        }
        // What has overtaken these may be forgotten next, so only their successes stay.
        for attempts in operations.values_mut() {
            (attempts.failures, attempts.started) = (None, None);
        }
        let failed = |table: &HashMap<u64, Attempts>| {
            table
                .values()
                .filter(|attempts| attempts.failures.is_some())
                .count()
        };
        let before = failed(&kept);
        // Failures outlast operations that have only been started.
        keep_latest(&mut kept, MOST_OPERATIONS / 4, |attempts| {
            attempts.position | (u64::from(attempts.failures.is_some()) << 63)
        });
        self.overflow += (before - failed(&kept)) as u64;
        keep_latest(&mut operations, MOST_OPERATIONS / 8, |attempts| {
            attempts.position
        });
        kept.extend(operations);
        self.operations = kept;
        if self
            .pods
            .len()
            .max(self.names.len())
            .max(self.volumes.len())
            > MOST_PODS
        {
            keep_latest(&mut self.pods, MOST_PODS / 2, |pod| pod.position);
            keep_latest(&mut self.names, MOST_PODS / 2, |pod| pod.position);
            keep_latest(&mut self.volumes, MOST_PODS / 2, |volume| volume.position);
        }
        if self.owners.len() > MOST_CONTAINERS {
            keep_latest(&mut self.owners, MOST_CONTAINERS / 2, |owner| {
                owner.position
            });
        }
    }
}

fn keep_latest<Key, Value>(
    table: &mut HashMap<Key, Value>,
    count: usize,
    position: impl Fn(&Value) -> u64,
) {
    if table.len() > count {
        let mut positions: Vec<u64> = table.values().map(&position).collect();
        let (_, &mut cut, _) = positions.select_nth_unstable(table.len() - count - 1);
        table.retain(|_, value| position(value) > cut);
    }
}
