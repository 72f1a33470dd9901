//! The sources besides the kernel. Each is optional and has a deadline, and its failure is
//! an observation like any other.
//!
//! To add one, implement [`Source`] and name it in [`all`].

pub mod api;
mod cri;
mod error;
mod logs;
mod source;

pub use self::api::{ApiServer, KubeletFallback};
pub use self::logs::{Excerpt, Mentions, excerpts};
pub use self::source::{Answer, Source};
use crate::cli::NodeArgs;
use crate::platform::LocalNode;

/// Every source, in the order of `doctor`'s report. The daemon shares `api` with its outputs.
pub fn all(args: &NodeArgs, node: &LocalNode, api: Option<ApiServer>) -> Vec<Box<dyn Source>> {
    vec![
        Box::new(cri::CriSource::new(node.clone(), args.request_timeout)),
        Box::new(api::ApiSource::new(api)),
        Box::new(logs::LogSource::new(args, node.clone())),
    ]
}
