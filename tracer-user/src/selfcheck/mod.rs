//! What `doctor` and `demo` try on this node. Each operating system offers the same names.

mod actors;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(windows)]
mod windows;

pub use self::actors::{Attempt, Holder};
#[cfg(target_os = "linux")]
pub use self::linux::{Role, Stage, examine};
#[cfg(windows)]
pub use self::windows::{Role, Stage, examine};
