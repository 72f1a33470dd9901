//! Everything that building and testing podhold needs beyond `cargo build`.

pub mod command;
pub mod lab;
mod paths;
pub mod probes;
pub mod root;
mod setup;
pub mod wait;
