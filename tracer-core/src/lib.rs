//! podhold's model of pods and their teardown.
//!
//! [`observation`]s go into an [`Engine`]; [`record`]s and [`verdict`]s come out.
//! Nothing here calls the operating system or reads a clock.

#![forbid(unsafe_code)]

mod blame;
mod case;
mod causes;
mod directory;
mod engine;
pub mod finding;
pub mod holder;
pub mod id;
pub mod layout;
pub mod mount;
pub mod observation;
pub mod path;
mod pod;
pub mod record;
pub mod recorded;
pub mod run;
pub mod select;
pub mod shell;
pub mod source;
pub mod text;
pub mod time;
pub mod verdict;

pub use engine::{Engine, Memo, Mode, Scope, Settings, UnderWay, Urgency, Wanted};
