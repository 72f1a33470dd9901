//! What `doctor` and `demo` try on this node. Each operating system offers the same names.

mod actors;
mod check;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(windows)]
mod windows;

pub use self::actors::{Attempt, Holder};
pub use self::check::{Check, Health};
#[cfg(target_os = "linux")]
pub use self::linux::{Stage, examine, play};
#[cfg(windows)]
pub use self::windows::{Stage, examine, play};
