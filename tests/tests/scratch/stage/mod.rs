//! The parts of a node that tests put together. Each cleans up when dropped, also in a panic.

mod api;
mod cgroup;
mod cri_o;
mod csi;
mod devices;
pub mod distributions;
mod ids;
mod kubelet;
pub mod mounts;
mod node;
mod pid_namespace;
mod pod;
mod pod_object;
mod podhold;
mod runtime;
mod terminal;

pub use api::{Api, NODE_NAME};
pub use cgroup::{Container, Hierarchy, Naming, PodCgroup};
pub use cri_o::CriOPod;
pub use csi::{BlockVolume, CSI_DRIVER, CsiVolume, start_csi_driver};
pub use devices::{LoopDevice, SwapFile, mount_new_disk};
pub use ids::{random_hex, random_uid};
pub use kubelet::Kubelet;
pub use node::{Node, make_dir, make_dir_beyond_path_max, make_file};
pub use pid_namespace::PidNamespace;
pub use pod::Pod;
pub use pod_object::PodObject;
pub use podhold::{Confinement, Podhold};
pub use runtime::{Bundle, CONTAINERD, Cri, RuntimeState};
pub use terminal::assert_safe_for_a_terminal;
