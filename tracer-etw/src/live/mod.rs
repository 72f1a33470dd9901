//! A running Windows node.
//!
//! A [`Node`] says where kubelet and the runtime keep things. A [`NodeScanner`] reads present
//! state from there, and a [`Session`] reports calls as they are made.

mod node;
mod scan;
mod session;
mod sys;

use std::sync::LazyLock;
use std::time::Instant;

use jiff::Timestamp;
use tracer_core::time::{Clock, Moment};

pub use self::node::{LocateError, Node, NodeOptions};
pub use self::scan::{NodeScanner, serve_scan};
pub use self::session::{Session, StartError, stop_abandoned_sessions};
pub use self::sys::disk::ScratchDisk;
pub use self::sys::system::{build, enable_debug_privilege};

pub fn clock() -> Clock {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    Clock {
        moment: Moment(0) + ORIGIN.elapsed(),
        wall: Timestamp::now(),
    }
}
