//! The checks and the demo's scratch node on Linux.

mod checks;
mod roles;
mod stage;

pub use self::checks::examine;
pub use self::roles::play;
pub use self::stage::Stage;
