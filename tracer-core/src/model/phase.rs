//! The phases by which a teardown is timed.

use super::open_enum::open_enum;

open_enum! {
    /// A phase of a teardown.
    pub enum Phase {
        Containers,
        Rootfs,
        Sandbox,
        Volumes,
        Cgroup,
        PodDir,
    }
}
