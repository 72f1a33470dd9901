//! Staging situations on the node from outside it, and asking podhold about them.

mod answer;
mod harness;
pub mod node;
mod pod;
mod unit;

pub use answer::{Answer, REQUEST_TIMEOUT, ask, ask_daemon, podhold};
pub use harness::on_node;
pub use pod::{Pod, spec};
pub use podhold_tests::cluster::expected;
pub use unit::Unit;
