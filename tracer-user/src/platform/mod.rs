//! All that differs between operating systems. Each offers the same names.

mod allocator;
mod endpoint;
mod job;
#[cfg(target_os = "linux")]
mod linux;
mod local;
mod service;
#[cfg(windows)]
mod windows;
mod worker;

pub use self::allocator::{release_freed_memory, tune_allocator};
pub use self::endpoint::RuntimeEndpoint;
pub use self::job::Job;
#[cfg(target_os = "linux")]
pub use self::linux::*;
pub use self::local::*;
pub use self::service::Service;
#[cfg(windows)]
pub use self::windows::*;
pub use self::worker::in_worker;
