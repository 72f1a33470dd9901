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

open_enum! {
    /// A stretch of a teardown that is timed beside its phases.
    pub enum Interval {
        /// From the delete request to the first stop signal, which is mostly the preStop hook.
        PreStop,
        /// From that signal until the containers have exited, or until SIGKILL.
        Sigterm,
        /// From SIGKILL until they have exited.
        Sigkill,
        /// From the delete request until the API server no longer has the pod.
        UntilObjectGone,
    }
}
