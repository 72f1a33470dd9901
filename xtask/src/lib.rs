//! Everything that building and testing podhold needs beyond `cargo build`.

mod command;
mod paths;
pub mod probes;
mod setup;
