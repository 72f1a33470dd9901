//! Synthetic events and captures, for tests.
//!
//! The bytes are laid out from the providers' manifests. Their order and their values are
//! modelled on Windows' documentation, and were not recorded on Windows.

mod capture;
mod payload;
mod script;

pub use self::capture::{BUFFER_LEN, STARTED};
pub use self::payload::Payload;
pub use self::script::*;
