//! Where records go besides the terminal: traces, metrics and Kubernetes Events.

pub mod events;
pub mod finding_log;
pub mod metrics;
pub mod otlp;
