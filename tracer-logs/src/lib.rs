//! Reads kubelet's and the runtime's logs as a stream, in linear time and bounded memory.
//!
//! What a [`ticket`] did to a line is undone.
//! A line loses its [`envelope`] and is joined to its message ([`assembly`]). In a saved log, the
//! [`guard`] keeps out the rest of a file's name. [`kubelet`], [`runtime`] and [`pasted`] turn a message into facts,
//! which the [`operations`] folds. A digest has what is still [`unresolved`], with its [`reason`].
//!
//! ```
//! use tracer_logs::LogParser;
//! use tracer_core::node::observation::Operation;
//!
//! let mut parser = LogParser::offline(jiff::Timestamp::now());
//! parser.feed(br#"E1226 19:29:01.5  153 pod_workers.go:1324] "Error syncing pod, skipping" "#);
//! parser.feed(br#"err="unprepare dynamic resources: DRA driver gpu is not registered" podUID="7c1""#);
//! parser.end_input();
//! assert_eq!(parser.digest().errors[0].operation, Operation::UnprepareClaims);
//! ```

#![forbid(unsafe_code)]

mod assembly;
mod calendar;
mod digest;
mod envelope;
mod error_lines;
mod fact;
mod guard;
mod json;
mod kubelet;
mod operations;
mod parser;
mod pasted;
mod pod_errors;
mod reading;
mod reason;
mod record;
mod runtime;
mod scan;
mod stream;
#[cfg(test)]
mod tests;
mod ticket;
mod unresolved;
mod volumes;

pub use self::fact::is_object_name;
pub use self::parser::LogParser;
