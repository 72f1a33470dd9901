//! Teardowns as OTLP traces.
//!
//! [`Traces`] turns records into spans, a [`Client`] sends a batch of them, and the
//! daemon's [`Exporter`] keeps a bounded queue between the two.
//!
//! The messages and the gRPC client are OpenTelemetry's. Its SDK is not used: it makes
//! up ids and reads the clock, and tells its caller neither which failures are worth a
//! retry nor how many spans were rejected.

mod client;
mod config;
mod exporter;
mod failure;
mod grpc;
mod http;
mod tls;
mod traces;

pub use self::client::Client;
pub use self::config::Config;
pub use self::exporter::{Counters, Exporter};
pub use self::failure::{Backoff, Failure};
pub use self::traces::{NodeSpan, Traces};
