//! Which container each of a containerd snapshotter's numbered directories is for.

use std::fs::File;
use std::io::{self, Read};

use tracer_core::model::{ContainerId, NodePath};

use crate::live::sys::file::os_path;
use crate::runtime::containerd::{self, MAX_HEAD_LEN, SNAPSHOT_INDEX};

/// Enough for about a hundred thousand snapshots.
const MAX_INDEX_LEN: usize = 64 << 20;
const ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct SnapshotIndex {
    revision: Option<u64>,
    pub numbers: Vec<(ContainerId, u64)>,
}

impl SnapshotIndex {
    /// Keeps what it knew if it fails.
    pub fn refresh(&mut self, snapshotter: &NodePath) -> io::Result<()> {
        let path = os_path(&snapshotter.join(SNAPSHOT_INDEX));
        let read = |limit: usize| {
            let mut bytes = Vec::new();
            File::open(&path)?
                .take(limit as u64)
                .read_to_end(&mut bytes)
                .map(|_| bytes)
        };
        let unreadable = || io::Error::other("it is not a bbolt database of at most 64 MiB");
        let revision = || containerd::revision(&read(MAX_HEAD_LEN)?).ok_or_else(unreadable);
        for _ in 0..ATTEMPTS {
            let before = revision()?;
            if self.revision == Some(before) {
                return Ok(());
            }
            let index = read(MAX_INDEX_LEN + 1)?;
            if revision()? == before {
                let numbers =
                    containerd::snapshots(&index).filter(|_| index.len() <= MAX_INDEX_LEN);
                self.numbers = numbers.ok_or_else(unreadable)?;
                self.revision = Some(before);
                return Ok(());
            }
        }
        Err(io::Error::other("it changed while it was read"))
    }
}
