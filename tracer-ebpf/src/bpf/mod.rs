//! What runs in the kernel: loading it, tracing calls, and iterating over holders.

mod hold_records;
pub mod iterators;
pub mod loader;
mod names;
pub mod tracer;
