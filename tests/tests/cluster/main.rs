//! The real podhold on a real one-node cluster. Needs root, and `cargo xtask test` for the rest.
//!
//! Each test runs as a process of the node, so its paths and pids are the ones that kubelet sees.

mod api_objects;
mod churn;
mod containers;
mod daemon;
mod daemons;
mod healthy;
mod holders;
mod look_alikes;
mod names;
mod never_started;
mod stage;
mod volumes;
