//! Teardowns as OTLP traces.
//!
//! [`Traces`] turns records into spans, a [`Client`] sends a batch of them, and the
//! daemon's [`Exporter`] keeps a bounded queue between the two.
//!
//! The messages and the gRPC client come from `opentelemetry-proto`. `opentelemetry-otlp` 0.33
//! cannot keep the promises of `docs/telemetry.md`:
//!
//! - It logs a partial success and returns `Ok`, so rejected spans would count as exported.
//! - It returns every failed request as a string, so a caller cannot tell what is worth a retry.
//! - Its own retries end with the timeout of one request, and it cuts `Retry-After` to 30 s.
//! - It reads none of the `OTEL_EXPORTER_OTLP_*` variables for certificates and keys.
//! - An exporter has one resource, and a recording can be of many nodes.
//! - The SDK's queue has no limit in bytes, drops the newest spans, and keeps their count private.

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
