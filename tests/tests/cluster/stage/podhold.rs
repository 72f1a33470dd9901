//! Running podhold on the node, where it finds everything by itself.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use podhold_tests::{Json, Outcome, Watch, patience, podhold_binary, run};
use serde_json::{Value, json};
use xtask::lab::layout::KUBECONFIG;

use super::Pod;

/// Each `why` loads the probes, which would starve kubelet if done back to back.
const PAUSE_BETWEEN_VERDICTS: Duration = Duration::from_secs(1);

/// podhold with exactly these arguments.
pub fn podhold(arguments: &[&str]) -> Command {
    let mut command = Command::new(podhold_binary());
    command.env_clear().args(arguments);
    command
}

/// What podhold gets to look at.
#[derive(Clone, Copy, Debug)]
pub enum View {
    Node,
    /// The node and the API server.
    Api,
}

impl View {
    pub const BOTH: [Self; 2] = [Self::Node, Self::Api];

    fn command(self, arguments: &[&str]) -> Command {
        let mut command = podhold(arguments);
        if matches!(self, Self::Api) {
            command.args(["--kubeconfig", KUBECONFIG]);
        }
        command
    }

    /// Starts `podhold watch` with further `arguments`.
    #[track_caller]
    pub fn watch(self, arguments: &[&str]) -> Watch {
        Watch::start(self.command(&["watch", "-o", "json"]).args(arguments))
    }

    #[track_caller]
    pub fn why_as_text(self, pod: &Pod) -> Outcome {
        run(&mut self.command(&["why", &pod.uid]))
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

    /// Asks `why` until the verdict is `wanted`, for a pod that is still getting to where it stops.
    #[track_caller]
    pub fn await_verdict(self, pod: &Pod, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + patience();
        loop {
            let verdict = self.why(pod);
            if wanted(&verdict) {
                return verdict;
            }
            assert!(
                Instant::now() < deadline,
                "in the {self:?} view, expected {what}\nin {verdict:#}\n{}",
                self.why_as_text(pod)
            );
            thread::sleep(PAUSE_BETWEEN_VERDICTS);
        }
    }

    /// [`View::await_verdict`] for a pattern.
    #[track_caller]
    pub fn await_match(self, pod: &Pod, pattern: Value) -> Value {
        self.await_verdict(pod, &pattern.to_string(), |verdict| {
            verdict.matches(&pattern)
        })
    }
}
