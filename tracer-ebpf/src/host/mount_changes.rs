//! Noticing that kubelet's mount table has changed, without a scan.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Seek};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use tracer_core::node::mount::NamespaceId;

use super::fs::NodeFs;

/// Reading the table takes at most one part in this many of a CPU.
const TIMES_ITS_COST: u32 = 500;
/// A read that takes longer has waited, and not worked.
const LONGEST_READ: Duration = Duration::from_millis(100);

/// The kernel says when a table has been touched. But older runc mounts and unmounts its own
/// program for each `exec` probe, so the table's contents have the last word.
#[derive(Default)]
pub struct MountChanges {
    table: Option<(NamespaceId, File)>,
    hash: Option<u64>,
    next_read: Option<Instant>,
}

impl MountChanges {
    /// Whether the table differs from what it was at the last check that read it.
    pub fn check(&mut self, fs: &NodeFs) -> bool {
        // The open file must not keep alive a namespace that kubelet has left.
        self.table
            .take_if(|(namespace, _)| *namespace != fs.namespace || !fs.is_reachable());
        let started = Instant::now();
        if self.next_read > Some(started)
            || self.table.as_ref().is_some_and(|(_, it)| !is_touched(it))
        {
            return false;
        }
        let hash = self.read(fs).ok();
        self.next_read = Some(started + started.elapsed().min(LONGEST_READ) * TIMES_ITS_COST);
        std::mem::replace(&mut self.hash, hash) != hash
    }

    fn read(&mut self, fs: &NodeFs) -> io::Result<u64> {
        let mut file = match self.table.take() {
            Some((_, file)) => file,
            None => File::open(fs.task().path("mountinfo"))?,
        };
        file.rewind()?;
        let mut hasher = DefaultHasher::new();
        for line in BufReader::new(&file).split(b'\n') {
            hasher.write(&line?);
        }
        self.table = Some((fs.namespace, file));
        Ok(hasher.finish())
    }
}

/// The kernel tells of each change only once.
pub fn is_touched(mountinfo: &File) -> bool {
    let mut poll = [PollFd::new(mountinfo, PollFlags::PRI)];
    rustix::event::poll(&mut poll, Some(&Timespec::default())) != Ok(0)
}
