//! What the scratch-tree, cluster and node tests share: running podhold, reading what it says, and
//! staging what it should find.
//!
//! A helper that cannot do its job panics with the evidence, since its only callers are tests.

pub mod actor;
mod binaries;
pub mod cluster;
mod collector;
pub mod cri;
mod daemon;
mod json;
mod large_history;
pub mod node_plugin;
mod releases;
mod run;
mod schema;
mod skip;
mod wait;
mod watch;

pub use actor::Actor;
pub use binaries::{actor_binary, plugin_binary, podhold_binary};
pub use collector::{Collector, PROTOCOLS, span_tree};
pub use daemon::{Daemon, Response, curl, fetch};
pub use json::Json;
pub use large_history::{LARGE_HISTORY_PODS, large_history, with_little_memory};
pub use releases::{Listing, releases};
pub use run::{Outcome, Running, run};
pub use schema::{assert_documented, schema, schema_fields, schema_values};
pub use skip::report_skip;
pub use wait::{eventually, patience};
pub use watch::{Watch, Watched};
