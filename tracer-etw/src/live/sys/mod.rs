//! Safe forms of the Windows calls that the standard library lacks.

pub mod call;
pub mod disk;
pub mod event_log;
pub mod file;
pub mod handle;
pub mod job;
pub mod process;
pub mod system;
