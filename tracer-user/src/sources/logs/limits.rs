//! How much of a log one read may take, and how far it came.

use std::time::Instant;

use jiff::Timestamp;

pub struct Limits {
    /// What is older is not needed.
    pub since: Timestamp,
    pub bytes: u64,
    pub deadline: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Whole,
    /// A first read got only the part from this time on.
    CutAt(Option<Timestamp>),
    /// A later read could not join up with the one before, and fed nothing of what is missing.
    Behind,
}
