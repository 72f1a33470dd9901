//! Staging situations on the node from outside it, and asking podhold about them.

mod answer;
#[path = "../../cluster/stage/expected.rs"]
#[expect(dead_code, reason = "the cluster tests use the rest")]
pub mod expected;
mod harness;
pub mod node;
mod pod;
mod unit;

pub use answer::{Answer, REQUEST_TIMEOUT, ask, ask_daemon, podhold};
pub use harness::on_node;
pub use pod::{Pod, spec};
pub use unit::Unit;
