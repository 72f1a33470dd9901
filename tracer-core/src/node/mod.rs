//! What a node is: kubelet's layout, the mount table, the runtimes, and what the sources
//! report of them.

pub mod api_json;
pub mod api_objects;
pub mod cgroup;
pub mod distributions;
pub mod layout;
pub mod mount;
pub mod observation;
pub mod os;
mod pod_objects;
pub mod protobuf;
pub mod registry;
pub mod runtimes;
pub mod source;
pub mod state;
