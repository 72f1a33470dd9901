//! All that differs between operating systems. Each offers the same names.

mod allocator;
mod job;
#[cfg(target_os = "linux")]
mod linux;
mod local;
mod service;
#[cfg(windows)]
mod windows;

use std::path::PathBuf;

use tracer_core::path::NodePath;

pub use self::allocator::{release_freed_memory, release_start_up_code, tune_allocator};
pub use self::job::Job;
#[cfg(target_os = "linux")]
pub use self::linux::*;
pub use self::local::*;
pub use self::service::Service;
#[cfg(windows)]
pub use self::windows::*;

pub struct RuntimeEndpoint {
    /// As the node has it.
    pub path: NodePath,
    /// As [`connect`] takes it.
    pub socket: PathBuf,
}
