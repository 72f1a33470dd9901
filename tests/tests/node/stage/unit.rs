//! The daemon under the systemd unit that is shipped.

use podhold_tests::Watch;
use xtask::deploy;
use xtask::node::KUBELET_KUBECONFIG;

use super::REQUEST_TIMEOUT;
use super::node::{self, Undo};

/// Dropping it stops it.
pub struct Unit {
    _undo: Undo,
}

impl Unit {
    /// The unit has `Type=notify`, so this returns once the daemon is ready.
    #[track_caller]
    pub fn start() -> Self {
        let unit = deploy::file("systemd/podhold.service");
        let installed = node::current().install(&unit, "/etc/systemd/system/podhold.service");
        installed.unwrap();
        let start = format!(
            "echo PODHOLD_KUBECONFIG={KUBELET_KUBECONFIG} > /etc/default/podhold
             echo PODHOLD_REQUEST_TIMEOUT={REQUEST_TIMEOUT} >> /etc/default/podhold
             systemctl start podhold"
        );
        Self {
            _undo: node::stage(&start, "systemctl stop podhold"),
        }
    }

    #[track_caller]
    pub fn stream(&self) -> Watch {
        Watch::start(&mut node::current().shell(
            "curl --silent --no-buffer --unix-socket /run/podhold/podhold.sock localhost/v1/stream",
        ))
    }

    /// The unit's system call filter or memory limit may have ended it.
    #[track_caller]
    pub fn assert_has_not_restarted(&self) {
        let restarts = node::execute("systemctl show --property NRestarts --value podhold");
        assert_eq!(restarts, "0", "{}", node::shell("journalctl -u podhold"));
    }
}
