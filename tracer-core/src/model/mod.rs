//! What everything else speaks: ids, paths, time, holders, findings, verdicts and records.

mod call;
mod finding;
mod gap;
mod handle;
mod holder;
mod id;
mod loss;
mod path;
mod phase;
pub mod record;
pub mod recorded;
mod select;
mod shell;
pub mod text;
mod time;
mod verdict;
mod volume;

pub use self::call::*;
pub use self::finding::*;
pub use self::gap::*;
pub use self::handle::*;
pub use self::holder::*;
pub use self::id::*;
pub use self::loss::*;
pub use self::path::*;
pub use self::phase::*;
pub use self::select::*;
pub use self::shell::*;
pub use self::time::*;
pub use self::verdict::*;
pub use self::volume::*;
