//! What can be read of the node without BPF. Nothing here imports [`crate::bpf`].

pub mod clock;
pub mod deadline;
pub mod discovery;
pub mod first_processes;
pub mod fs;
pub mod identity;
pub mod inspect;
pub mod mount_changes;
pub mod mounts;
pub mod paths;
pub mod procfs;
pub mod registrars;
pub mod survey;
pub mod watchdog;
