//! What the tests on a real kubelet share, whether that is the lab's or the test node's.

mod api;
pub mod expected;
mod pod;

use std::thread;
use std::time::Duration;

use tracer_diagnosis::thresholds::TIMESTAMP_SLACK;

pub use self::api::{
    await_object, await_object_in, connect, create, create_bound_volume, kubectl, submit,
};
pub use self::pod::PodOnNode;

pub const KUBELET_ROOT: &str = "/var/lib/kubelet";

/// Lets a staged state last for longer than one of podhold's thresholds.
pub fn outlast(threshold: Duration) {
    thread::sleep(threshold + 2 * TIMESTAMP_SLACK);
}
