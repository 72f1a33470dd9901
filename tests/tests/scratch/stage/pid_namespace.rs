//! A pid namespace with its own `/proc`, as a kind node has.

use std::path::Path;
use std::process::Command;

use podhold_tests::{Actor, actor_binary};

/// Its mount namespace is a peer of the test's. Dropping it kills every process inside.
pub struct PidNamespace {
    init: Actor,
}

impl PidNamespace {
    pub fn new() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args([
            "-p",
            "-f",
            "-m",
            "--mount-proc",
            "--propagation",
            "unchanged",
        ]);
        Self {
            init: Actor::start_with(unshare.arg(actor_binary())),
        }
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["-t", &self.init.outer_pid().to_string(), "-p", "-m", "--"]);
        nsenter.arg(program);
        nsenter
    }

    pub fn actor(&self) -> Actor {
        Actor::start_with(&mut self.command(&actor_binary()))
    }
}
