//! The exit status of every command.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Clear = 0,
    /// Something blocks a teardown, or has regressed.
    Blocked = 1,
    /// podhold could not do its job.
    Failed = 2,
}
impl Exit {
    /// What is seen to block is a verdict, even if a part of the node could not be read.
    pub fn of_verdict(is_blocked: bool, is_inconclusive: bool) -> anyhow::Result<Self> {
        if is_blocked {
            return Ok(Self::Blocked);
        }
        anyhow::ensure!(
            !is_inconclusive,
            "no verdict is possible, because a part of the node could not be read"
        );
        Ok(Self::Clear)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_node_is_never_clear() {
        assert_eq!(Exit::of_verdict(false, false).ok(), Some(Exit::Clear));
        assert_eq!(Exit::of_verdict(false, true).ok(), None);
        assert_eq!(Exit::of_verdict(true, true).ok(), Some(Exit::Blocked));
    }
}
