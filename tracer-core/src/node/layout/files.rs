//! Reading the node's files, so that a failure is never taken for an empty directory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, PoisonError};

use crate::model::{Gap, NodePath};

/// The little that a survey needs of an operating system.
pub trait NodeFiles {
    /// The names in a directory, without a look at what they are.
    fn list(&self, directory: &NodePath) -> io::Result<Vec<Vec<u8>>>;

    /// Anything but a regular file gives [`ErrorKind::InvalidData`].
    fn read(&self, file: &NodePath) -> io::Result<Vec<u8>>;

    /// A survey never enters a pod's mount, whose server may be dead.
    fn is_mount_point(&self, path: &NodePath) -> bool;

    /// Whether an open file, or a directory that is being removed, gets in other processes' way.
    /// A survey then opens only what it must, and expects some directories to refuse it.
    fn has_mandatory_sharing(&self) -> bool;
}

/// What a read is for, in the words of the gap that its failure leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Without it, a pod that is stuck could look finished.
    Essential(&'static str),
    Detail(&'static str),
}

/// The reads of one scan that failed. Its clones share them.
#[derive(Clone, Debug, Default)]
pub struct ReadFailures(Arc<Mutex<BTreeMap<Subject, String>>>);

/// Things come and go during a scan, so a missing one is no failure.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

impl ReadFailures {
    /// Keeps the first failure of each subject.
    pub fn note(&self, subject: Subject, place: impl Display, error: impl Display) {
        let mut failures = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        failures
            .entry(subject)
            .or_insert_with(|| format!("{place}: {error}"));
    }

    /// The value of a read. `None` if it failed, which is noted, or if the thing is not there.
    pub fn check<T>(
        &self,
        subject: Subject,
        place: impl Display,
        read: io::Result<T>,
    ) -> Option<T> {
        read.inspect_err(|error| {
            if !is_absent(error) {
                self.note(subject, place, error);
            }
        })
        .ok()
    }

    pub fn gaps(&self) -> Vec<Gap> {
        let failures = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let gap = |(subject, reason): (&Subject, &String)| {
            let reason = reason.clone();
            match *subject {
                Subject::Essential(what) => Gap::NodeUnreadable { what, reason },
                Subject::Detail(what) => Gap::Unread { what, reason },
            }
        };
        failures.iter().map(gap).collect()
    }
}

/// The node's files, with the place where failures to read them are noted.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub files: &'a dyn NodeFiles,
    pub failures: &'a ReadFailures,
}

impl Reader<'_> {
    /// For one of the node's own directories, which may have a file system to itself.
    pub fn list(&self, subject: Subject, directory: &NodePath) -> Vec<Vec<u8>> {
        let names = self
            .failures
            .check(subject, directory, self.files.list(directory));
        names.unwrap_or_default()
    }

    /// For a directory of a pod or a volume.
    pub fn list_unless_mounted(&self, subject: Subject, directory: &NodePath) -> Vec<Vec<u8>> {
        if self.files.is_mount_point(directory) {
            return Vec::new();
        }
        self.list(subject, directory)
    }

    pub fn read(&self, subject: Subject, file: &NodePath) -> Option<Vec<u8>> {
        self.failures.check(subject, file, self.files.read(file))
    }
}
