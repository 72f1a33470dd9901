//! The checks and the demo's scratch node on Windows.

mod checks;
mod decoders;
mod roles;
mod self_test;
mod stage;

pub use self::checks::examine;
pub use self::roles::play;
pub use self::stage::Stage;
