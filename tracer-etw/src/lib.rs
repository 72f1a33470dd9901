//! podhold's source on Windows.
//!
//! All that can be is portable: [`event`] decodes ETW's payloads, [`trace`] pairs calls with
//! their results, and [`replay`] runs a capture that [`etl`] has read through the engine. On
//! Windows, `live` adds the ETW session and the scan of the node's handles.

mod cursor;
pub mod etl;
pub mod event;
pub mod event_log;
mod filetime;
#[cfg(windows)]
pub mod live;
pub mod paths;
pub mod replay;
pub mod runtime;
#[cfg(feature = "synthetic")]
pub mod synthetic;
pub mod trace;
