//! Running podhold on the node, where it finds everything by itself.

use std::process::Command;

use podhold_tests::{Json, Watch, podhold_binary, run};
use serde_json::{Value, json};
use xtask::lab::layout::KUBECONFIG;

use super::Pod;

/// podhold with exactly these arguments.
pub fn podhold(arguments: &[&str]) -> Command {
    let mut command = Command::new(podhold_binary());
    command.env_clear().args(arguments);
    command
}

/// What podhold gets to look at from a cold start.
#[derive(Clone, Copy, Debug)]
pub enum View {
    /// The node and its logs.
    Node,
    /// Also the API server, through kubelet's kubeconfig. This is podhold without options.
    Api,
    /// Also the API server, through an administrator's kubeconfig.
    Admin,
}

impl View {
    pub const BOTH: [Self; 2] = [Self::Api, Self::Node];

    pub fn command(self, arguments: &[&str]) -> Command {
        let mut command = podhold(arguments);
        command.arg("--no-daemon").args::<&[&str], _>(match self {
            Self::Node => &["--no-kubelet-kubeconfig"],
            Self::Api => &[],
            Self::Admin => &["--kubeconfig", KUBECONFIG],
        });
        command
    }

    /// Starts `podhold watch` with further `arguments`.
    #[track_caller]
    pub fn watch(self, arguments: &[&str]) -> Watch {
        Watch::start(self.command(&["watch", "-o", "json"]).args(arguments))
    }

    /// The pod's entry in a cold `why`, whose exit status must say whether something blocks.
    #[track_caller]
    pub fn why(self, pod: &Pod) -> Value {
        let outcome = run(&mut self.command(&["why", &pod.uid, "-o", "json"]));
        let verdict = outcome.json()["pods"].only(json!({"uid": pod.uid})).clone();
        let blockers = verdict["findings"].all(json!({"blocking": true}));
        outcome.exits((verdict["state"].text() != "running" && !blockers.is_empty()).into());
        verdict
    }
}
