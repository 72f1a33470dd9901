//! A pid namespace with its own `/proc`, as a kind node has.

use std::path::Path;
use std::process::Command;

use podhold_tests::actor::Propagation;
use podhold_tests::{Actor, actor_binary, syscall};

/// Its mount namespace is a peer of the test's. Dropping it kills every process inside.
pub struct PidNamespace {
    init: Actor,
}

impl PidNamespace {
    pub fn new() -> Self {
        // The rest by hand, since busybox's `unshare` cannot leave propagation as it is.
        let mut init = Actor::start_with(
            Command::new("unshare")
                .args(["-p", "-f"])
                .arg(actor_binary()),
        );
        init.copy_mount_namespace(Propagation::Peer);
        init.must(syscall!(SYS_mount, "proc", "/proc", "proc", 0, 0));
        Self { init }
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
