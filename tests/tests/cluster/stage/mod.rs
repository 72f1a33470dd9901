//! Staging situations on the node, and asking podhold about them.

mod csi;
mod deletion;
mod harness;
pub mod node;
mod pod;
mod podhold;

pub use csi::{CsiDriver, Mounting};
pub use deletion::Deletion;
pub use harness::{on_idle_machine, on_own_node, on_shared_node};
pub use pod::Pod;
pub use podhold::{View, podhold};
