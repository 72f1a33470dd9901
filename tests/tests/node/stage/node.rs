//! Commands on the node, and requests to its API server.

use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

pub use podhold_tests::cluster::{
    await_object_in, create, create_bound_volume, kubectl, outlast, submit,
};
use podhold_tests::{Outcome, eventually, patience, run};

pub use super::harness::current;

/// Runs a shell command as root on the node.
#[track_caller]
pub fn shell(command: &str) -> Outcome {
    run(&mut current().shell(command))
}

/// Runs a script whose every command must succeed, and returns what it printed.
#[track_caller]
pub fn execute(script: &str) -> String {
    let outcome = shell(&format!("set -e\n{script}")).exits(0);
    outcome.stdout.trim_end().to_owned()
}

/// Waits until the shell command `check` succeeds.
#[track_caller]
pub fn await_success(check: &str) {
    let limit = patience().as_secs();
    execute(&format!(
        "until {check}; do test $SECONDS -lt {limit}; sleep 1; done"
    ));
}

/// Waits until kubelet has logged `count` lines that match the extended regular expression.
#[track_caller]
pub fn await_kubelet_log(pattern: &str, count: usize) {
    execute(&format!(
        "journalctl --unit kubelet --follow --no-tail --output cat | grep -E -m {count} '{pattern}'"
    ));
}

/// [`eventually`], for a probe that takes CPU time from the node.
#[track_caller]
pub fn poll<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        thread::sleep(Duration::from_secs(1));
        probe()
    })
}

/// Runs a command when it is dropped, so that a test that fails leaves the node fit for the next.
/// The command may fail, since a test that passes has often done its work.
#[must_use]
pub struct Undo(pub Command);

impl Undo {
    pub fn on_node(script: &str) -> Self {
        Self(current().shell(&format!("timeout 300 bash -c '{script}'")))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.0.stdin(Stdio::null()).output().ok();
    }
}

/// Stages a fault with `script`, until the result is dropped.
#[track_caller]
pub fn stage(script: &str, undo: &str) -> Undo {
    let undo = Undo::on_node(undo);
    execute(script);
    undo
}

/// A service that keeps a path open, and that systemd restarts if it is killed.
pub struct Shipper {
    pub pid: i32,
    _undo: Undo,
}

impl Shipper {
    pub const UNIT: &str = "shipper.service";

    #[track_caller]
    pub fn start(path: &str) -> Self {
        let unit = Self::UNIT;
        let undo = Undo::on_node(&format!("systemctl stop {unit}"));
        let pid = execute(&format!(
            "systemd-run --quiet --collect --unit {unit} --property Restart=always \
                 sh -c 'exec sleep infinity 3< {path}'
             systemctl show --property MainPID --value {unit}"
        ));
        await_success(&format!("grep -qx sleep /proc/{pid}/comm"));
        Self {
            pid: pid.parse().unwrap(),
            _undo: undo,
        }
    }
}
