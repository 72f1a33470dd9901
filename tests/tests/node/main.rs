//! The real podhold on a node with systemd, cgroup v2 and the journal, under QEMU. Needs root,
//! and `cargo xtask test` for the rest.
//!
//! Only what the lab cluster cannot show belongs here, since everything takes ten times as long.

mod deployed;
mod runtime;
mod services;
mod stage;
mod storage;
