//! The exit status of every command.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Clear = 0,
    /// Something blocks a teardown, or has regressed.
    Blocked = 1,
    /// podhold could not do its job.
    Failed = 2,
}
