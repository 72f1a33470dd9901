//! podhold's source on Linux.
//!
//! A [`Node`] says where kubelet and the runtime keep things. A [`NodeScanner`]
//! reads present state from there, and [`Probes`] report calls as they are made.
//!
//! Nothing here resolves a path into a pod's mount: that would hold the mount for a
//! moment, and for ever if its server is dead.

#![cfg(target_os = "linux")]

#[path = "../probes/src/abi/mod.rs"]
mod abi;
mod bpf;
mod clock;
mod deadline;
mod inspect;
mod node;
mod procfs;
mod scanner;
mod survey;
mod trace;

pub use bpf::LoadError;
pub use clock::clock;
pub use node::{LocateError, Node, NodeOptions, RuntimeEndpoint, check_privilege, kernel_release};
pub use scanner::NodeScanner;
pub use trace::{Attach, Probes};
